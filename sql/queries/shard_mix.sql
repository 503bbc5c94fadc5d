-- What is in each shard?
SELECT
    split,
    shard,
    source,
    count(*) AS documents,
    sum(n_tokens)::BIGINT AS tokens,
    round(100 * tokens / sum(tokens) OVER (PARTITION BY split, shard), 1) AS percent
FROM plan
GROUP BY split, shard, source
ORDER BY split, shard, source;
