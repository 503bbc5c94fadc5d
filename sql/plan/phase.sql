-- What one phase may take of the queue. Each pool goes on where it stopped. place.sql sorts it.
CREATE OR REPLACE TABLE pool_progress AS
WITH given AS (
    SELECT pool, count(*) AS turns, sum(n_tokens) AS tokens FROM stream GROUP BY pool
)
SELECT pool, share, horizon, coalesce(turns, 0) AS turns, coalesce(tokens, 0)::BIGINT AS given
FROM quota
LEFT JOIN given USING (pool)
WHERE phase = $phase AND share > 0;

SET VARIABLE first_place = (SELECT count(*) FROM stream);
SET VARIABLE first_slot = (SELECT coalesce(max(slot) + 1, 0) FROM stream);
SET VARIABLE first_token = 0::BIGINT;

-- A unit is due when its pool, running at its share, would be halfway through it. So every stretch of
-- the phase has its mix, and the order does not depend on where the phase ends.
CREATE OR REPLACE VIEW offered AS
SELECT
    pool, rank, ordinal, piece, epoch, n_tokens, text_hash, is_first, turn,
    (earlier - given + n_tokens / 2) / share AS due,
    due / getvariable('offered_tokens') AS progress
FROM queue
JOIN pool_progress USING (pool)
WHERE turn > turns AND earlier - given <= horizon;

SET VARIABLE offered_tokens = (SELECT greatest(sum(n_tokens), 1)::DOUBLE FROM offered);

SELECT count(*) FROM offered;
