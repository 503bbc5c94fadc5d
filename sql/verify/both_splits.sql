-- Each pair of a train shard and a validation shard that hold the same document: the same tokens
-- or, in a format without tokens, the same text.
WITH document AS NOT MATERIALIZED (
    SELECT split, shard, position, coalesce(tokens, text) AS digest, coalesce(n_tokens, 0) AS length
    FROM read_parquet($exported)
    WHERE n_tokens IS NULL OR n_tokens > 0
),
val AS (
    SELECT digest, length, shard, min(position) AS position FROM document WHERE split = 'val' GROUP BY ALL
)
SELECT train.shard, val.shard, count(*), min(train.position), arg_min(val.position, train.position)
FROM document AS train
JOIN val USING (digest, length)
WHERE train.split = 'train'
GROUP BY train.shard, val.shard
ORDER BY train.shard, val.shard;
