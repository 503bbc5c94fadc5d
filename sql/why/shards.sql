SELECT split, max(shard) + 1, sum(n_tokens) FILTER (split = $split AND shard = $shard) FROM plan GROUP BY split;
