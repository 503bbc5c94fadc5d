-- The same documents in the same shards, with the lengths that another tokenizer gives them.
CREATE TABLE retokenised AS
SELECT
    planned.* REPLACE (
        tokenised.n_tokens AS n_tokens,
        (sum(tokenised.n_tokens) OVER shard - tokenised.n_tokens)::BIGINT AS token_offset
    )
FROM parted_stream AS planned
JOIN read_parquet($files, hive_partitioning = false) AS tokenised USING (source, ordinal, piece)
WINDOW shard AS (PARTITION BY split, value, planned.shard ORDER BY planned.place);

CREATE OR REPLACE VIEW stream AS FROM retokenised;
