-- Whether some judged row of these sources has a URL; null if they have no row.
SELECT bool_or(url IS NOT NULL)
FROM internal.stage_files
SEMI JOIN internal.verdicts USING (source, ordinal)
WHERE coalesce(list_contains($sources::VARCHAR[], source), true);
