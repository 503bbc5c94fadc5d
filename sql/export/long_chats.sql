-- The first source that has chats of over $most tokens, with their number and the length of its longest.
SELECT source, count(DISTINCT ordinal), max(n_tokens)
FROM stream
WHERE list_contains($sources::VARCHAR[], source) AND n_tokens > $most
GROUP BY source
ORDER BY source
LIMIT 1;
