-- A pool's best: up to the document that reaches its share of the tokens on offer. `offer` has one pool's.
INSERT INTO member
WITH ranked AS (
    SELECT
        *,
        sum(n_tokens) OVER (
            PARTITION BY value ORDER BY priority DESC NULLS LAST, hash, rank, ordinal ROWS UNBOUNDED PRECEDING
        ) - n_tokens AS earlier
    FROM offer
),
total AS (
    SELECT value, sum(n_tokens) AS tokens FROM offer GROUP BY value
)
SELECT rank, source, ordinal, hash, text_hash, n_tokens, entry, ranked.value, repeat
FROM ranked
JOIN total ON ranked.value IS NOT DISTINCT FROM total.value
WHERE priority IS NOT NULL AND earlier * $denominator::HUGEINT < tokens * $numerator::HUGEINT;
