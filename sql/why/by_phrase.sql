-- The text is searched as it is scanned, so that none of it enters the join.
WITH holding AS MATERIALIZED (
    SELECT source, ordinal FROM internal.stage_files WHERE regexp_matches(text, $pattern, 'i')
),
found AS (
    SELECT rank, source, ordinal FROM internal.verdicts SEMI JOIN holding USING (source, ordinal)
)
SELECT source, ordinal, (SELECT count(*) FROM found) FROM found ORDER BY rank, ordinal LIMIT $most;
