-- The snapshot's documents that are erased: how many, the first, and the lists that did it.
WITH lost AS (
    SELECT source, ordinal, row
    FROM internal.stage_files
    SEMI JOIN (FROM internal.verdicts WHERE reason IS NULL) USING (source, ordinal)
    WHERE text_hash IS NULL AND ($splits::VARCHAR[] IS NULL OR (source, ordinal) IN (SELECT (source, ordinal) FROM plan WHERE list_contains($splits::VARCHAR[], split)))
)
SELECT
    count(*),
    min(source || ':' || ordinal),
    (SELECT list(DISTINCT list ORDER BY list) FROM erased SEMI JOIN lost USING (source, row))
FROM lost;
