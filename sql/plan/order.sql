-- The order in which each pool gives its units, over all phases. `pool` has a row for each.

CREATE TABLE epoch AS
SELECT pool, epoch, md5_number_lower(concat_ws(':', $seed::BIGINT, name, epoch)) AS salt
FROM (SELECT pool, name, unnest(range(epochs))::INTEGER AS epoch FROM pool);

-- A unit's uses are numbered from 0, earlier runs' included, and each epoch has `repeat` of them.
CREATE VIEW turn AS
WITH numbered AS (
    SELECT
        pool, rank, ordinal, piece, n_tokens, text_hash, shuffle_hash, repeat, uses,
        unnest(range(uses, epochs * repeat)) AS use
    FROM unit
    JOIN pool USING (entry, value)
),
dated AS (
    SELECT *, (use // repeat)::INTEGER AS epoch, stir((use % repeat)::UBIGINT) AS again FROM numbered
),
stirred AS (
    SELECT * REPLACE (stir(again) AS again) FROM dated
),
salted AS (
    SELECT *, xor(xor(shuffle_hash, salt), stir(again)) AS lot FROM stirred JOIN epoch USING (pool, epoch)
)
SELECT pool, rank, ordinal, piece, epoch, n_tokens, text_hash, use = uses AS is_first, stir(lot) AS lot
FROM salted;

CREATE TABLE queue AS
WITH shuffled AS (
    SELECT
        * EXCLUDE (lot),
        row_number() OVER in_order AS turn,
        sum(n_tokens) OVER in_order::BIGINT - n_tokens AS earlier
    FROM turn
    WINDOW in_order AS (PARTITION BY pool ORDER BY epoch, lot, rank, ordinal, piece ROWS UNBOUNDED PRECEDING)
)
SELECT shuffled.* FROM shuffled JOIN pool USING (pool) WHERE earlier + n_tokens / 2 <= allowance;

CREATE TABLE stream (
    held_out BOOLEAN, phase INTEGER, pool INTEGER, rank INTEGER, ordinal BIGINT, piece INTEGER, epoch INTEGER,
    n_tokens INTEGER, text_hash UBIGINT, is_first BOOLEAN, place BIGINT, earlier BIGINT, slot BIGINT
);
