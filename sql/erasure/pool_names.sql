-- A pool of `by` is named after a value, which may be an erased row's. In a snapshot that keeps an erased row,
-- such a pool is renamed, unless a planned document that is not erased has the same value. Gives the number renamed.
CREATE TABLE gone AS
SELECT source, ordinal
FROM internal.stage_files
SEMI JOIN (FROM internal.verdicts WHERE reason IS NULL) USING (source, ordinal)
WHERE text_hash IS NULL;

CREATE TABLE renamed AS
WITH revealing AS (
    SELECT pool FROM pools WHERE regexp_matches(pool, '/') AND EXISTS (FROM gone)
    EXCEPT
    SELECT pool FROM plan ANTI JOIN gone USING (source, ordinal)
)
SELECT pool, split_part(pool, '/', 1) || '/(erased ' || row_number() OVER (ORDER BY pool) || ')' AS name FROM revealing;

SET VARIABLE renamed = (SELECT map(list(pool), list(name)) FROM renamed);

SELECT count(*) FROM renamed WHERE NOT regexp_matches(pool, '/\(erased [0-9]+\)$');
