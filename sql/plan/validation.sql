-- Whether a document is held out depends on its content alone, so mixes that differ in weights, size or
-- seed share one validation split.
SET VARIABLE stride = $val_stride::UBIGINT;
SET VARIABLE is_borrowed = $is_borrowed;
CREATE MACRO has_held_out_hash(split_hash) AS coalesce(split_hash % nullif(getvariable('stride'), 0) = 0, false);

-- The documents that leave validation, because one like them trains. With `val_from`, those that may not train.
CREATE TABLE leaked (source VARCHAR, ordinal BIGINT);

-- Holding out a document that is over a tenth of its source would take too much from training.
CREATE TABLE too_large AS
WITH total AS (
    SELECT rank, sum(n_tokens) AS tokens FROM internal.verdicts WHERE reason IS NULL GROUP BY rank
)
SELECT source, ordinal
FROM internal.verdicts JOIN total USING (rank)
WHERE reason IS NULL AND has_held_out_hash(split_hash) AND 10 * n_tokens::BIGINT > tokens AND NOT getvariable('is_borrowed');

-- The documents for which the hash does not decide.
CREATE TABLE exception AS FROM too_large;

CREATE VIEW kept_row AS
SELECT verdict.*, (has_held_out_hash(split_hash) AND NOT getvariable('is_borrowed')) <> (exception.ordinal IS NOT NULL) AS held_out
FROM internal.verdicts AS verdict
LEFT JOIN exception USING (source, ordinal)
WHERE reason IS NULL;
