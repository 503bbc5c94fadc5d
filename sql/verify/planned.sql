-- The stream, numbered as the export's files are. Each of those starts at one of its places.
CREATE TABLE file AS
SELECT unnest($splits::VARCHAR[]) AS split, unnest($numbers::BIGINT[]) AS shard, unnest($starts::BIGINT[]) AS start;

CREATE TABLE planned AS
SELECT file.split, file.shard, place - start AS position, source, ordinal, piece, n_tokens
FROM stream
ASOF JOIN file ON place >= start
ORDER BY place;
