-- A document longer than a shard skips a slot, so the slots are numbered again without gaps. The stream's files are
-- in order, so one pass does it, with no sort.
SET VARIABLE train_shards = (SELECT count(DISTINCT slot) FROM stream WHERE NOT held_out);

COPY (
    WITH marked AS (
        SELECT *, slot IS DISTINCT FROM lag(slot) OVER () OR held_out <> lag(held_out) OVER () AS opens FROM stream
    )
    SELECT
        CASE WHEN held_out THEN 'val' ELSE 'train' END AS split,
        count(CASE WHEN opens THEN 1 END) OVER so_far - 1 - CASE WHEN held_out THEN getvariable('train_shards') ELSE 0 END AS shard,
        place - last(CASE WHEN opens THEN place END IGNORE NULLS) OVER so_far AS position,
        earlier - last(CASE WHEN opens THEN earlier END IGNORE NULLS) OVER so_far AS token_offset,
        ($sources::VARCHAR[])[rank + 1] AS source,
        ordinal,
        epoch,
        n_tokens,
        place,
        ($phases::VARCHAR[])[phase + 1] AS phase,
        ($pools::VARCHAR[])[pool + 1] AS pool,
        piece
    FROM marked
    WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)
) TO $path (FORMAT parquet, USE_TMP_FILE false);
