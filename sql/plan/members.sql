-- The pools' documents. `entry` is the place of a [[pool]] in the recipe, and `value` what its `by` gives.
CREATE TABLE member (
    rank INTEGER, source VARCHAR, ordinal BIGINT, hash UBIGINT, text_hash UBIGINT, n_tokens INTEGER,
    entry INTEGER, value VARCHAR, repeat DOUBLE
);
