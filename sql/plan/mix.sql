-- The view `mix`: what each source keeps, and gives to each split.
COPY (
    WITH used AS (
        SELECT
            rank,
            sum(n_tokens) FILTER (NOT held_out) AS train,
            sum(n_tokens) FILTER (held_out) AS val,
            sum(n_tokens) FILTER (is_first) AS once
        FROM stream
        GROUP BY rank
    )
    SELECT
        source,
        budget,
        coalesce(kept_tokens, 0)::BIGINT AS kept_tokens,
        coalesce(train, 0)::BIGINT AS train_tokens,
        coalesce(val, borrowed.tokens, 0)::BIGINT AS val_tokens,
        greatest(coalesce(kept_tokens, 0) - coalesce(once, 0) - coalesce(borrowed.tokens, 0), 0)::BIGINT AS unused_tokens,
        wanted_share,
        coalesce(train, 0) / sum(train) OVER () AS share,
        coalesce(train / nullif(trainable, 0), 0) AS epochs
    FROM source
    LEFT JOIN source_total USING (rank)
    LEFT JOIN used USING (rank)
    LEFT JOIN borrowed USING (source)
    ORDER BY rank
) TO $path (FORMAT parquet, USE_TMP_FILE false);
