-- The text is searched as it is scanned, so that none of it enters the join.
CREATE OR REPLACE TEMP TABLE found AS
WITH holding AS MATERIALIZED (
    SELECT source, ordinal FROM internal.stage_files WHERE regexp_matches(text, $pattern, 'i')
)
SELECT rank, source, ordinal, NULL::DOUBLE AS overlap FROM internal.verdicts SEMI JOIN holding USING (source, ordinal);
