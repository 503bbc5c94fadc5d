-- For each split: its number of shards, and the tokens of the shard that is asked about if it lies there.
SELECT split, max(shard) + 1, sum(n_tokens) FILTER (split = $split AND shard = $shard) FROM plan GROUP BY split;
