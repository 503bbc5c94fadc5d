-- The kept documents by length, in $bins bins to each power of ten.
-- Counting each length first makes the median cheap.
WITH by_length AS (
    SELECT rank, source, n_tokens, count(*) AS documents FROM internal.verdicts WHERE reason IS NULL GROUP BY ALL
),
running AS (
    SELECT
        *,
        sum(documents) OVER (PARTITION BY rank ORDER BY n_tokens) / sum(documents) OVER (PARTITION BY rank) AS reached
    FROM by_length
),
typical AS (
    SELECT rank, min(n_tokens) FILTER (reached >= 0.5) AS median, max(n_tokens) AS longest FROM running GROUP BY rank
)
SELECT
    source,
    floor($bins * log10(greatest(n_tokens, 1)))::INTEGER AS bin,
    sum(documents)::BIGINT AS documents,
    median,
    longest
FROM by_length
JOIN typical USING (rank)
GROUP BY rank, source, bin, median, longest
ORDER BY rank, bin;
