-- For each train shard, the lengths of its documents and how many have each.
WITH length AS (
    SELECT phase, shard, n_tokens, count(*) AS documents FROM stream WHERE split = 'train' GROUP BY ALL
)
SELECT list(n_tokens ORDER BY n_tokens), list(documents ORDER BY n_tokens)
FROM length
GROUP BY phase, shard;
