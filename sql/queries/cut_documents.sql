-- Which kept documents did max_chars or max_tokens cut? `n_chars` is the length before the cut.
SELECT source, ordinal, file, "row", n_chars, n_tokens
FROM kept
WHERE truncated
ORDER BY n_chars DESC, source, ordinal
LIMIT 100;
