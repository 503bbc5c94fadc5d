-- What each source keeps, and how much of that may be in validation.
CREATE OR REPLACE TABLE leaked AS SELECT DISTINCT * FROM leaked ANTI JOIN too_large USING (source, ordinal);
INSERT INTO exception FROM leaked WHERE getvariable('is_borrowed');

CREATE TABLE source_total AS
SELECT
    rank,
    sum(n_tokens) AS kept_tokens,
    coalesce(sum(n_tokens) FILTER (NOT held_out), 0) AS trainable,
    coalesce(sum(n_tokens) FILTER (held_out AND leaked.ordinal IS NULL), 0) AS held_out
FROM kept_row
LEFT JOIN leaked USING (source, ordinal)
GROUP BY rank;

SELECT count(*) FROM leaked;
