-- What became of each judged row, under a name that another snapshot's rows share: its file and its row there.
CREATE OR REPLACE VIEW internal.fates AS
WITH placed AS (
    -- A document in pieces has come as often as its most used piece.
    SELECT source, ordinal, max(times) AS times, arg_min(shard, place) AS shard, arg_min(first_offset, place) AS first_offset
    FROM (
        SELECT
            source, ordinal, count(*) AS times, min(place) AS place,
            arg_min(shard, place) AS shard, arg_min(token_offset, place) AS first_offset
        FROM internal.plan_files
        WHERE split = 'train'
        GROUP BY source, ordinal, piece
    )
    GROUP BY source, ordinal
),
named AS (
    SELECT source, ordinal, file, row FROM internal.stage_files
)
SELECT
    source, file, row, ordinal, key, n_tokens, text_hash, detail, shard, first_offset,
    coalesce(verdict.reason, 'kept') AS reason,
    CASE WHEN EXISTS (FROM internal.mix_files) THEN coalesce(times, 0) END AS times  -- null without a plan
FROM named
JOIN internal.verdicts AS verdict USING (source, ordinal)
LEFT JOIN placed USING (source, ordinal);
