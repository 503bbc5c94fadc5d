-- What each source can give. Whether a document is held out depends on its content alone, so mixes
-- that differ in weights, size or seed share one validation split.
SET VARIABLE stride = $val_stride::UBIGINT;

CREATE VIEW usable AS
SELECT
    rank, ordinal, hash, split_hash, text_hash, n_tokens,
    coalesce(split_hash % nullif(getvariable('stride'), 0) = 0, false) AS held_out
FROM internal.verdicts
WHERE reason IS NULL;

SELECT
    rank,
    coalesce(sum(n_tokens) FILTER (NOT held_out), 0) AS trainable,
    coalesce(sum(n_tokens) FILTER (held_out), 0) AS held_out,
    max(n_tokens) AS longest
FROM usable
GROUP BY rank;
