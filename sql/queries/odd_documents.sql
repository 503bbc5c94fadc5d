-- Which kept documents have the fewest characters to a token? Encoded data, tables of numbers and mojibake come first.
SELECT source, ordinal, n_tokens, round(n_chars / n_tokens, 2) AS chars_per_token
FROM kept
WHERE NOT truncated AND n_tokens > 0
ORDER BY n_chars / n_tokens, source, ordinal
LIMIT 100;
