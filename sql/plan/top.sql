-- Add a pool's highest-ranked documents, until they reach its share of the tokens in `offer`.

-- A `level` is a priority, rounded down if it is a fraction. For each value of `by`: the lowest level that is taken
-- at all, and the tokens that are still wanted there.
CREATE OR REPLACE TABLE cutoff AS
WITH by_level AS (
    SELECT value, level, sum(n_tokens)::BIGINT AS tokens FROM offer GROUP BY ALL
),
share AS (
    SELECT value, ((sum(tokens) * $numerator::HUGEINT + $denominator::HUGEINT - 1) // $denominator::HUGEINT)::BIGINT AS wanted
    FROM by_level
    GROUP BY value
),
ranked AS (
    SELECT *, sum(tokens) OVER (PARTITION BY value ORDER BY level DESC ROWS UNBOUNDED PRECEDING) - tokens AS above
    FROM by_level
    WHERE level IS NOT NULL
)
SELECT share.value, min(level) AS lowest, min(wanted - above) AS wanted
FROM ranked
JOIN share ON ranked.value IS NOT DISTINCT FROM share.value
WHERE above < wanted
GROUP BY share.value;

-- Only the documents at that level need sorting.
INSERT INTO member
WITH reaching AS (
    SELECT offer.*, level = lowest AS is_tied, wanted
    FROM offer
    JOIN cutoff ON offer.value IS NOT DISTINCT FROM cutoff.value
    WHERE level >= lowest
)
SELECT rank, source, ordinal, hash, text_hash, n_tokens, entry, value, repeat FROM reaching WHERE NOT is_tied
UNION ALL
SELECT rank, source, ordinal, hash, text_hash, n_tokens, entry, value, repeat
FROM reaching
WHERE is_tied
QUALIFY wanted + n_tokens > sum(n_tokens) OVER (
    PARTITION BY value ORDER BY priority DESC, hash, rank, ordinal ROWS UNBOUNDED PRECEDING
);
