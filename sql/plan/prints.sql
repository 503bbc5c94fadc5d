-- Two documents that share one of these train alike: a limit cut one of them, they share a piece, or the tokenizer
-- loses what sets them apart.
CREATE OR REPLACE VIEW internal.prints AS
SELECT source, ordinal, hash AS print FROM internal.loop_verdicts_files WHERE reason IS NULL
UNION ALL
SELECT source, ordinal, text_hash FROM internal.loop_verdicts_files WHERE reason IS NULL
UNION ALL
SELECT source, ordinal, token_hash FROM internal.stage_files WHERE gate IS NULL AND token_hash IS NOT NULL
UNION ALL
SELECT source, ordinal, token_hash FROM internal.older_token_hashes
UNION ALL
SELECT source, ordinal, token_hash FROM internal.pieces;
