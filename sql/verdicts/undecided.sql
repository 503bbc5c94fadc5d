-- The rows for the ordered pass. Hashes and keys become small numbers, with 0 for none.
SELECT
    ordinal,
    CASE WHEN hash IS NULL THEN 0 ELSE dense_rank() OVER (ORDER BY hash) END AS hash_group,
    CASE WHEN key IS NULL THEN 0 ELSE dense_rank() OVER (ORDER BY key) END AS key_group,
    own_links.document
FROM undecided
LEFT JOIN own_links USING (ordinal)
ORDER BY ordinal
