-- The snapshot's kept documents that are erased, or only those in some splits of its plan. Gives their number.
CREATE TABLE lost AS
SELECT source, ordinal
FROM internal.stage_files
SEMI JOIN (FROM internal.verdicts WHERE reason IS NULL) USING (source, ordinal)
WHERE text_hash IS NULL;

CREATE OR REPLACE TABLE lost AS
FROM lost WHERE $splits::VARCHAR[] IS NULL
UNION
SELECT source, ordinal FROM plan SEMI JOIN lost USING (source, ordinal) WHERE list_contains($splits::VARCHAR[], split);

SELECT count(*) FROM lost;
