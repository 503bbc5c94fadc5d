-- Each source's tokens in each stretch of the train shards. A stretch is one shard, unless there are over $most.
WITH by_shard AS (
    SELECT shard, source, sum(n_tokens) AS tokens FROM plan WHERE split = 'train' GROUP BY ALL
),
stretched AS (
    SELECT *, shard // (max(shard) OVER () // $most + 1) AS stretch FROM by_shard
)
SELECT
    min(min(shard)) OVER (PARTITION BY stretch) AS first,
    max(max(shard)) OVER (PARTITION BY stretch) AS last,
    source,
    sum(tokens)::BIGINT AS tokens
FROM stretched
GROUP BY stretch, source
ORDER BY stretch, source;
