-- The stream in the order of the stage, so that each stage file finds its documents in one range.
CREATE TABLE route AS
SELECT source, ordinal, piece, place, n_tokens FROM stream ORDER BY source, ordinal;
