-- Whether a document is held out depends on its content alone, so mixes that differ in weights, size or
-- seed share one validation split.
SET VARIABLE stride = $val_stride::UBIGINT;

CREATE MACRO is_held_out(split_hash) AS coalesce(split_hash % nullif(getvariable('stride'), 0) = 0, false);

CREATE VIEW kept_row AS
SELECT *, is_held_out(split_hash) AS held_out FROM internal.verdicts WHERE reason IS NULL;

-- Two documents can differ in `split_hash` and still train alike: a limit cut one of them, they share a
-- piece, or the tokenizer loses what sets them apart. The held-out one then leaves validation.
CREATE VIEW token_fingerprint AS
SELECT source, ordinal, split_hash, token_hash FROM internal.stage_files WHERE gate IS NULL AND token_hash IS NOT NULL
UNION ALL
SELECT source, ordinal, split_hash, token_hash FROM older_token_hashes
UNION ALL
SELECT source, ordinal, split_hash, token_hash FROM pieces JOIN kept_row USING (source, ordinal);

CREATE TABLE held_fingerprint AS FROM token_fingerprint WHERE is_held_out(split_hash);
CREATE TABLE trains_alike AS FROM token_fingerprint SEMI JOIN held_fingerprint USING (token_hash) WHERE NOT is_held_out(split_hash);
CREATE TABLE held_row AS SELECT source, ordinal, hash, text_hash FROM kept_row WHERE held_out;

CREATE TABLE leaked AS
WITH training AS NOT MATERIALIZED (
    FROM kept_row WHERE NOT held_out
),
trained_tokens AS (
    SELECT token_hash FROM training JOIN trains_alike USING (source, ordinal)
)
SELECT source, ordinal FROM held_row SEMI JOIN (FROM held_fingerprint SEMI JOIN trained_tokens USING (token_hash)) USING (source, ordinal)
UNION
SELECT source, ordinal FROM held_row SEMI JOIN (FROM training SEMI JOIN held_row USING (hash)) USING (hash)
UNION
SELECT source, ordinal FROM held_row SEMI JOIN (FROM training SEMI JOIN held_row USING (text_hash)) USING (text_hash);

DROP TABLE held_fingerprint;
DROP TABLE held_row;

-- What each source keeps, and how much of that may be in validation.
CREATE TABLE source_total AS
SELECT
    rank,
    sum(n_tokens) AS kept_tokens,
    coalesce(sum(n_tokens) FILTER (NOT held_out), 0) AS trainable,
    coalesce(sum(n_tokens) FILTER (held_out AND leaked.ordinal IS NULL), 0) AS held_out
FROM kept_row
LEFT JOIN leaked USING (source, ordinal)
GROUP BY rank;
