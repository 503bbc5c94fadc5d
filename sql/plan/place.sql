-- One slice of what a phase is offered joins the stream.
COPY (
    WITH placed AS (
        SELECT
            * EXCLUDE (turn, due, progress),
            row_number() OVER () - 1 + getvariable('first_place') AS place,
            sum(n_tokens) OVER (ROWS UNBOUNDED PRECEDING)::BIGINT - n_tokens + getvariable('first_token') AS earlier
        -- Empty documents are due together, and come in the order of reading.
        FROM (FROM slice ORDER BY due, pool, epoch, rank, ordinal, turn)
    )
    SELECT
        false AS held_out, $phase::INTEGER AS phase, *,
        getvariable('first_slot') + earlier // $shard_tokens::BIGINT AS slot
    FROM placed
    WHERE earlier < $tokens::BIGINT OR $tokens::BIGINT IS NULL
) TO $path (FORMAT parquet, COMPRESSION uncompressed, DICTIONARY_SIZE_LIMIT 256, USE_TMP_FILE false);

SET VARIABLE first_place = getvariable('first_place') + (SELECT count(*) FROM read_parquet($written, hive_partitioning = false));
SET VARIABLE first_token = getvariable('first_token') + (
    SELECT coalesce(sum(n_tokens), 0)::BIGINT FROM read_parquet($written, hive_partitioning = false)
);
