-- One phase joins the stream. Each pool goes on where it stopped.
CREATE OR REPLACE TABLE standing AS
WITH given AS (
    SELECT pool, count(*) AS turns, sum(n_tokens) AS tokens FROM stream GROUP BY pool
)
SELECT pool, share, horizon, coalesce(turns, 0) AS turns, coalesce(tokens, 0)::BIGINT AS given
FROM quota
LEFT JOIN given USING (pool)
WHERE phase = $phase AND share > 0;

SET VARIABLE first_place = (SELECT count(*) FROM stream);
SET VARIABLE first_slot = (SELECT coalesce(max(slot) + 1, 0) FROM stream);

INSERT INTO stream
-- A unit is due when its pool, running at its share, would be halfway through it. So every stretch of
-- the phase has its mix, and the order does not depend on where the phase ends.
WITH offered AS (
    SELECT pool, rank, ordinal, piece, epoch, n_tokens, text_hash, is_first, turn, (earlier - given + n_tokens / 2) / share AS due
    FROM queue
    JOIN standing USING (pool)
    WHERE turn > turns AND earlier - given <= horizon
),
placed AS (
    SELECT
        * EXCLUDE (turn, due),
        row_number() OVER in_order - 1 + getvariable('first_place') AS place,
        sum(n_tokens) OVER in_order::BIGINT - n_tokens AS earlier
    FROM offered
    -- Empty documents are due together, and come in the order of reading.
    WINDOW in_order AS (ORDER BY due, pool, epoch, rank, ordinal, turn ROWS UNBOUNDED PRECEDING)
)
SELECT false, $phase, *, getvariable('first_slot') + earlier // $shard_tokens::BIGINT
FROM placed
WHERE earlier < $tokens::BIGINT OR $tokens::BIGINT IS NULL;
