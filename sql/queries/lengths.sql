-- How long are the kept documents, in tokens, and how well does the tokenizer suit each source?
SELECT
    source,
    count(*) AS documents,
    quantile_disc(n_tokens, 0.1) AS p10,
    quantile_disc(n_tokens, 0.5) AS median,
    quantile_disc(n_tokens, 0.9) AS p90,
    max(n_tokens) AS longest,
    round(sum(n_chars) FILTER (NOT truncated) / sum(n_tokens) FILTER (NOT truncated), 2) AS chars_per_token
FROM kept
GROUP BY source
ORDER BY source;
