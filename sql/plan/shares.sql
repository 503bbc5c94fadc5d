-- The view `pools`: what each phase wants of each pool, and gets.
COPY (
    WITH used AS (
        SELECT phase, pool, sum(n_tokens) AS tokens FROM stream WHERE NOT held_out GROUP BY ALL
    )
    SELECT
        ($phases::VARCHAR[])[quota.phase + 1] AS phase,
        name AS pool,
        available AS available_tokens,
        quota.share AS wanted_share,
        coalesce(tokens / nullif(sum(tokens) OVER (PARTITION BY quota.phase), 0), 0) AS share,
        coalesce(tokens, 0)::BIGINT AS train_tokens,
        coalesce(tokens / nullif(available, 0), 0) AS epochs
    FROM quota
    JOIN pool USING (pool)
    LEFT JOIN used USING (phase, pool)
    ORDER BY quota.phase, quota.pool
) TO $path (FORMAT parquet, USE_TMP_FILE false);
