-- One slice of the turns joins the queue. `queued` has what the earlier slices hold of each pool.
CREATE OR REPLACE TABLE arriving AS
SELECT pool, count(*) AS turns, sum(n_tokens)::BIGINT AS tokens FROM slice GROUP BY pool;

COPY (
    -- Running totals over sorted rows take a third of the time of a window that has an order of its own.
    WITH running AS (
        SELECT
            * EXCLUDE (shuffle_key, progress),
            row_number() OVER () AS turn,
            sum(n_tokens) OVER (ROWS UNBOUNDED PRECEDING)::BIGINT - n_tokens AS earlier
        -- The first key changes no order. A sort is quickest when its first 8 bytes tell the rows apart.
        FROM (FROM slice ORDER BY pool + progress, pool, epoch, shuffle_key, rank, ordinal, piece)
    ),
    -- What makes the totals over all pools in this slice the totals of one pool over all slices.
    correction AS (
        SELECT
            pool,
            allowance,
            (queued.turns + arriving.turns - sum(arriving.turns) OVER (ORDER BY pool))::BIGINT AS turns,
            (queued.tokens + arriving.tokens - sum(arriving.tokens) OVER (ORDER BY pool))::BIGINT AS tokens
        FROM arriving
        JOIN queued USING (pool)
        JOIN pool USING (pool)
    )
    SELECT running.* REPLACE (turn + turns AS turn, earlier + tokens AS earlier)
    FROM running
    JOIN correction USING (pool)
    WHERE running.earlier + tokens + n_tokens / 2 <= allowance
) TO $path (FORMAT parquet, COMPRESSION uncompressed, DICTIONARY_SIZE_LIMIT 256, USE_TMP_FILE false);

UPDATE queued SET turns = queued.turns + arriving.turns, tokens = queued.tokens + arriving.tokens
FROM arriving
WHERE queued.pool = arriving.pool;
