-- A chat that ends in EOS gets no second one. Its `n_tokens` is counted less the $spared separators that it does not
-- get, so that every document has `n_tokens` and all the separators.
CREATE TABLE ended_chat AS
SELECT source, ordinal, $spared::INTEGER AS spared FROM internal.stage_files WHERE last_id = $eos;

CREATE OR REPLACE VIEW planned_stream AS
SELECT plan_stream.* REPLACE (n_tokens - coalesce(spared, 0) AS n_tokens, spared IS NOT NULL AS is_ended)
FROM plan_stream
LEFT JOIN ended_chat USING (source, ordinal);
