-- Without [[pool]], each source is one.
CREATE VIEW member AS
SELECT rank, source, ordinal, hash, text_hash, n_tokens, rank AS entry, NULL::VARCHAR AS value, 1 AS repeat
FROM kept_row
WHERE NOT held_out;
