-- The turns in which each pool gives its units, over all phases. `pool` has a row for each. queue.sql sorts them.

CREATE TABLE epoch AS
SELECT pool, epoch, md5_number_lower(concat_ws(':', $seed::BIGINT, name, epoch)) AS salt
FROM (SELECT pool, name, unnest(range(epochs))::INTEGER AS epoch FROM pool);

-- A unit's uses are numbered from 0, earlier runs' included, and each epoch has `repeat` of them.
CREATE VIEW turn AS
WITH numbered AS (
    SELECT
        pool, rank, ordinal, piece, n_tokens, text_hash, shuffle_hash, repeat, uses, epochs,
        unnest(range(uses, epochs * repeat)) AS use
    FROM unit
    JOIN pool USING (entry, value)
),
dated AS (
    SELECT *, (use // repeat)::INTEGER AS epoch, mix64((use % repeat)::UBIGINT) AS again FROM numbered
),
mixed AS (
    SELECT * REPLACE (mix64(again) AS again) FROM dated
),
salted AS (
    SELECT *, xor(xor(shuffle_hash, salt), mix64(again)) AS shuffle_key FROM mixed JOIN epoch USING (pool, epoch)
),
drawn AS (
    SELECT * REPLACE (mix64(shuffle_key) AS shuffle_key) FROM salted
)
SELECT
    pool, rank, ordinal, piece, epoch, n_tokens, text_hash, use = uses AS is_first, shuffle_key,
    (epoch + (shuffle_key >> 32) / 4294967296) / epochs AS progress
FROM drawn;

CREATE TABLE queued AS SELECT pool, 0::BIGINT AS turns, 0::BIGINT AS tokens FROM pool;

SELECT coalesce(sum(greatest(epochs * repeat - uses, 0)), 0) FROM unit JOIN pool USING (entry, value);
