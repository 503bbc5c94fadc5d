-- The rows of this snapshot beside those of the database `before`.
CREATE OR REPLACE VIEW internal.pairs AS
-- A file that has been renamed, or put under another source, has its new name on both sides.
WITH old AS (
    SELECT
        fate.* REPLACE (
            coalesce(new_source, fate.source) AS source,
            coalesce(new_name || file[length(old_name) + 1:], file) AS file
        ),
        fate.source AS own_source
    FROM before.internal.fates AS fate
    LEFT JOIN internal.moved ON fate.source = moved.source AND ordinal // 10_000_000_000 = file_index
)
SELECT
    source, file, row,
    coalesce(new.key, old.key) AS key,
    coalesce(old.reason, 'unread') AS reason_before,
    coalesce(new.reason, 'unread') AS reason_after,
    CASE WHEN old.reason IS NULL THEN 0 ELSE old.times END AS times_before,
    CASE WHEN new.reason IS NULL THEN 0 ELSE new.times END AS times_after,
    old.shard AS shard_before,
    old.first_offset AS offset_before,
    old.own_source AS source_before,
    old.ordinal AS ordinal_before,
    new.ordinal AS ordinal_after,
    old.n_tokens AS tokens_before,
    new.n_tokens AS tokens_after,
    new.detail AS detail_after,
    reason_before <> reason_after OR coalesce(times_before <> times_after, false) AS fate_differs,
    old.reason = 'kept' AND new.reason = 'kept' AND old.text_hash <> new.text_hash AS text_differs
FROM old
FULL JOIN internal.fates AS new USING (source, file, row);

CREATE OR REPLACE VIEW changes AS
SELECT source, file, row, key, reason_before, reason_after, times_before, times_after, shard_before, offset_before
FROM internal.pairs
WHERE fate_differs;

-- The documents that both snapshots keep, with another text.
CREATE OR REPLACE VIEW rewritten AS
SELECT source, file, row, key, tokens_before, tokens_after FROM internal.pairs WHERE text_differs;
