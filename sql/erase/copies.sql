-- Rows with the text of a listed one go too, unless they are kept. `judged` has the verdicts that say so.
CREATE TABLE copy AS
WITH listed_text AS (
    SELECT DISTINCT hash, list, entry FROM named WHERE list_contains($lists::VARCHAR[], list)
),
kept_copy AS (
    SELECT source, ordinal, hash FROM judged SEMI JOIN listed_text USING (hash) WHERE reason IS NULL
)
FROM every_row JOIN listed_text USING (hash) ANTI JOIN kept_copy USING (source, ordinal, hash);

INSERT INTO erased SELECT list, entry, source, file, digest, row FROM as_input('copy') EXCEPT FROM erased;

SELECT filename, list(ordinal) FROM to_erase WHERE NOT is_erased GROUP BY filename;
