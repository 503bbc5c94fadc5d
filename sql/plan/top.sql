-- Add a pool's highest-ranked documents, until they reach its share of the tokens in `offer`.
INSERT INTO member
WITH ranked AS (
    SELECT *, sum(n_tokens) OVER (ROWS UNBOUNDED PRECEDING)::BIGINT - n_tokens AS earlier
    FROM (FROM offer ORDER BY value, priority DESC NULLS LAST, hash, rank, ordinal)
),
total AS (
    SELECT value, sum(n_tokens) AS tokens FROM offer GROUP BY value
),
-- `earlier` runs on through all the values, so each one's share, rounded up, comes after the tokens of those before it.
bound AS (
    SELECT
        value,
        (
            sum(total.tokens) OVER (ORDER BY value) - total.tokens
            + (total.tokens * $numerator::HUGEINT + $denominator::HUGEINT - 1) // $denominator::HUGEINT
        )::BIGINT AS tokens
    FROM total
)
SELECT rank, source, ordinal, hash, text_hash, n_tokens, entry, ranked.value, repeat
FROM ranked
JOIN bound ON ranked.value IS NOT DISTINCT FROM bound.value
WHERE priority IS NOT NULL AND earlier < tokens;
