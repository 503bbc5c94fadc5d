-- What each source can give.

-- The shuffle goes by hash, so each further copy of a text needs a number of its own to come apart from the first.
CREATE TABLE later_copy AS
SELECT rank, ordinal, row_number() OVER (PARTITION BY rank, hash ORDER BY ordinal) - 1 AS copy
FROM kept_row
WHERE NOT $exact
QUALIFY copy > 0;

CREATE VIEW usable AS
SELECT
    rank, ordinal, split_hash, text_hash, n_tokens, held_out,
    xor(hash, stir(stir(coalesce(copy, 0)::UBIGINT))) AS shuffle_hash
FROM kept_row
ANTI JOIN leaked USING (source, ordinal)
LEFT JOIN later_copy USING (rank, ordinal);

WITH left_out AS (
    SELECT rank, sum(n_tokens) AS tokens FROM kept_row SEMI JOIN leaked USING (source, ordinal) GROUP BY rank
),
total AS (
    SELECT
        rank,
        sum(n_tokens) FILTER (NOT held_out) AS trainable,
        sum(n_tokens) FILTER (held_out) AS held_out,
        max(n_tokens) AS longest
    FROM usable
    GROUP BY rank
)
SELECT rank, coalesce(trainable, 0), coalesce(held_out, 0), coalesce(longest, 0), coalesce(left_out.tokens, 0)
FROM total
FULL JOIN left_out USING (rank);
