-- The same documents in the same shards, with the lengths that another tokenizer gives them.
CREATE TABLE retokenised AS
SELECT
    planned.* REPLACE (
        "new length" AS n_tokens,
        (sum("new length") OVER shard - "new length")::BIGINT AS token_offset
    )
FROM parted_stream AS planned
JOIN read_parquet($files, hive_partitioning = false) AS tokenised USING (source, ordinal, piece)
WINDOW shard AS (PARTITION BY split, value, planned.shard ORDER BY planned.place);

CREATE OR REPLACE VIEW stream AS FROM retokenised;
