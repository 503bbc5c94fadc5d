-- Whether the attribute in `valued` has a value for some judged row; null if it applies to none.
SELECT bool_or(value IS NOT NULL)
FROM internal.stage_files
SEMI JOIN internal.verdicts USING (source, ordinal)
LEFT JOIN valued USING (source, ordinal)
WHERE gate IS NULL AND text_hash IS NOT NULL AND coalesce(list_contains($sources::VARCHAR[], source), true);
