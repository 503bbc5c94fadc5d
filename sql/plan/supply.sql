-- What each pool can give. A unit is a document or one of its pieces.

-- The shuffle goes by hash, so each further copy of a text needs a number of its own to come apart from the first.
CREATE TABLE later_copy AS
SELECT rank, ordinal, row_number() OVER (PARTITION BY entry, value, hash ORDER BY rank, ordinal) - 1 AS copy
FROM member
WHERE NOT $exact
QUALIFY copy > 0;

-- The copies of a text share the uses that earlier runs made of it, as evenly as whole numbers allow.
CREATE TABLE sharing_copy AS
SELECT
    rank,
    ordinal,
    count(*) OVER (PARTITION BY hash) AS sharers,
    row_number() OVER (PARTITION BY hash ORDER BY rank, ordinal) AS sharer
FROM member
SEMI JOIN earlier_use USING (hash)
WHERE NOT $exact
QUALIFY sharers > 1;

CREATE TABLE used_before AS SELECT hash, piece, count(*) AS uses FROM earlier_use GROUP BY ALL;
DROP TABLE earlier_use;

CREATE VIEW unit AS
WITH in_pieces AS (
    SELECT
        member.* REPLACE (coalesce(pieces.n_tokens, member.n_tokens) AS n_tokens, repeat::INTEGER AS repeat),
        coalesce(piece, 0) AS piece
    FROM member
    LEFT JOIN pieces USING (source, ordinal)
),
numbered AS (
    SELECT *, mix64(coalesce(copy, 0)::UBIGINT + (piece::UBIGINT << 32)) AS number
    FROM in_pieces
    LEFT JOIN later_copy USING (rank, ordinal)
)
SELECT
    entry, coalesce(value, '') AS value, rank, ordinal, piece, text_hash, n_tokens, repeat,
    coalesce((uses + sharers - sharer) // sharers, uses, 0) AS uses,
    xor(hash, mix64(number)) AS shuffle_hash
FROM numbered
LEFT JOIN sharing_copy USING (rank, ordinal)
LEFT JOIN used_before USING (hash, piece);

-- `max_epochs` is some whole epochs and a part of one more. Earlier runs may have used some of either.
WITH allowed AS (
    SELECT unnest(range(len($whole_epochs::BIGINT[]))) AS entry, unnest($whole_epochs::BIGINT[]) AS whole
)
SELECT
    entry,
    value,
    sum(n_tokens) AS trainable,
    sum(n_tokens::BIGINT * repeat) AS available,
    max(n_tokens) AS longest,
    sum(n_tokens * least(uses, whole * repeat)) AS used_of_whole,
    sum(n_tokens * least(greatest(uses - whole * repeat, 0), repeat)) AS used_of_part
FROM unit
JOIN allowed USING (entry)
GROUP BY entry, value
ORDER BY entry, value;
