-- The order of the documents. `quota` has a row for each source, with its share and its allowances.

CREATE TABLE epoch AS
SELECT rank, epoch, md5_number_lower(concat_ws(':', $seed::BIGINT, source, epoch)) AS salt
FROM (SELECT rank, source, unnest(range(epochs))::INTEGER AS epoch FROM quota);

CREATE TABLE train AS
WITH shuffled AS (
    SELECT
        rank, ordinal, epoch, n_tokens, text_hash,
        sum(n_tokens) OVER (
            PARTITION BY rank
            ORDER BY epoch, stir(xor(shuffle_hash, salt)), ordinal
            ROWS UNBOUNDED PRECEDING
        )::BIGINT - n_tokens AS earlier
    FROM usable
    JOIN epoch USING (rank)
    WHERE NOT held_out
)
-- A document is due when its source, running at its share, would be halfway through it. So every
-- stretch of the stream has the mix, and the order does not depend on where the stream ends.
SELECT rank, ordinal, epoch, n_tokens, text_hash, (earlier + n_tokens / 2) / share AS due
FROM shuffled
JOIN quota USING (rank)
WHERE earlier + n_tokens / 2 <= train_allowance;

CREATE TABLE stream AS
WITH placed AS (
    SELECT
        rank, ordinal, epoch, n_tokens, text_hash,
        row_number() OVER in_order - 1 AS place,
        sum(n_tokens) OVER in_order::BIGINT - n_tokens AS earlier
    FROM train
    WINDOW in_order AS (ORDER BY due, rank, epoch, ordinal ROWS UNBOUNDED PRECEDING)
)
SELECT false AS held_out, *, earlier // $shard_tokens::BIGINT AS slot
FROM placed
WHERE earlier < $tokens::BIGINT OR $tokens::BIGINT IS NULL;

DROP TABLE train;

INSERT INTO stream
WITH running AS (
    SELECT
        *,
        sum(n_tokens) OVER (PARTITION BY rank ORDER BY split_hash, ordinal ROWS UNBOUNDED PRECEDING) AS tokens
    FROM usable
    WHERE held_out
),
placed AS (
    SELECT
        rank, ordinal, 0 AS epoch, n_tokens, text_hash,
        row_number() OVER in_order - 1 + (SELECT count(*) FROM stream) AS place,
        sum(n_tokens) OVER in_order::BIGINT - n_tokens AS earlier
    FROM running
    JOIN quota USING (rank)
    WHERE tokens <= val_allowance
    WINDOW in_order AS (ORDER BY split_hash, rank, ordinal ROWS UNBOUNDED PRECEDING)
)
SELECT true, *, earlier // $val_shard_tokens::BIGINT FROM placed;

-- The same for any lake that plans the same documents in the same shards.
WITH content AS (
    SELECT *, xor(text_hash, stir(xor(stir(ordinal::UBIGINT), n_tokens::UBIGINT))) AS content FROM stream
),
portion AS (
    SELECT held_out, slot, rank, sum(stir(xor(content, stir(place::UBIGINT)))) AS contents, sum(n_tokens) AS tokens
    FROM content
    GROUP BY held_out, slot, rank
)
SELECT sum(md5_number_lower(concat_ws(':', held_out, slot, source, contents, tokens)))::VARCHAR
FROM portion
JOIN quota USING (rank);
