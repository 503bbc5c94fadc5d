-- The chats of over $most tokens: their sources, their number, and the length of the longest. No row if there is none.
SELECT list_sort(list(DISTINCT source)), count(DISTINCT (source, ordinal)), max(n_tokens)
FROM stream
WHERE list_contains($sources::VARCHAR[], source) AND n_tokens > $most
HAVING count(*) > 0;
