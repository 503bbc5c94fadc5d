-- Each pool's train tokens in each phase, on both sides.
WITH both_sides AS (
    SELECT phase, pool, 0 AS before, train_tokens AS after, row_number() OVER () AS place FROM pools
    UNION ALL
    SELECT phase, pool, train_tokens, 0, 1000000 + row_number() OVER () FROM before.pools
)
SELECT phase, pool, sum(before)::BIGINT AS before, sum(after)::BIGINT AS after
FROM both_sides
GROUP BY phase, pool
HAVING sum(before) + sum(after) > 0
ORDER BY min(place);
