-- The found rows of which no one place in the plan has the whole text.
SELECT source, ordinal
FROM internal.stage_files
SEMI JOIN found USING (source, ordinal)
WHERE gate IS NULL AND (truncated OR piece_tokens IS NOT NULL);
