-- A document longer than a shard skips a slot, so the slots are numbered again without gaps.
COPY (
    WITH shard AS (
        SELECT
            held_out,
            slot,
            row_number() OVER (PARTITION BY held_out ORDER BY slot) - 1 AS shard,
            min(place) AS first_place,
            min(earlier) AS first_token
        FROM stream
        GROUP BY held_out, slot
    )
    SELECT
        CASE WHEN held_out THEN 'val' ELSE 'train' END AS split,
        shard,
        place - first_place AS position,
        earlier - first_token AS token_offset,
        source,
        ordinal,
        epoch,
        n_tokens,
        place,
        ($phases::VARCHAR[])[phase + 1] AS phase,
        ($pools::VARCHAR[])[pool + 1] AS pool,
        piece
    FROM stream
    JOIN shard USING (held_out, slot)
    JOIN source USING (rank)
    ORDER BY place
) TO $path (FORMAT parquet, USE_TMP_FILE false);
