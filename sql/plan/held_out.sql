-- The validation split joins the stream. Where it is capped, each source gives its share of the cap.
COPY (
    WITH running AS (
        SELECT
            rank, source, ordinal, split_hash, text_hash, n_tokens,
            sum(n_tokens) OVER (PARTITION BY rank ORDER BY split_hash, ordinal ROWS UNBOUNDED PRECEDING) AS tokens
        FROM kept_row
        ANTI JOIN leaked USING (source, ordinal)
        WHERE held_out
    ),
    allowed AS (
        SELECT rank, held_out * least($val_tokens::HUGEINT, sum(held_out) OVER ()) // greatest(sum(held_out) OVER (), 1) AS allowance
        FROM source_total
    ),
    in_pieces AS (
        SELECT rank, ordinal, split_hash, text_hash, coalesce(piece, 0) AS piece, coalesce(pieces.n_tokens, running.n_tokens) AS n_tokens
        FROM running
        JOIN allowed USING (rank)
        LEFT JOIN pieces USING (source, ordinal)
        WHERE tokens <= allowance
    ),
    placed AS (
        SELECT
            rank, ordinal, piece, 0 AS epoch, n_tokens, text_hash, true AS is_first,
            row_number() OVER in_order - 1 + (SELECT count(*) FROM stream) AS place,
            sum(n_tokens) OVER in_order::BIGINT - n_tokens AS earlier
        FROM in_pieces
        WINDOW in_order AS (ORDER BY split_hash, rank, ordinal, piece ROWS UNBOUNDED PRECEDING)
    )
    SELECT true AS held_out, NULL::INTEGER AS phase, NULL::INTEGER AS pool, *, earlier // $val_shard_tokens::BIGINT AS slot
    FROM placed
    ORDER BY place
) TO $path (FORMAT parquet, USE_TMP_FILE false);
