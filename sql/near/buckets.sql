-- A bucket is a MinHash band that two or more documents share. Only their documents can be near duplicates.
CREATE TABLE membership AS
WITH band AS NOT MATERIALIZED (
    SELECT
        (list_position($sources::VARCHAR[], source) - 1)::INTEGER AS rank,
        ordinal,
        unnest(range(len(bands)))::UTINYINT AS band,
        unnest(bands) AS hash
    FROM sketches
),
bucket AS (
    SELECT hash, row_number() OVER () AS bucket FROM band GROUP BY hash HAVING count(*) > 1
)
SELECT rank, ordinal, band, bucket FROM band JOIN bucket USING (hash);

INSERT INTO linked
WITH first_in_bucket AS (
    SELECT bucket, min((rank::HUGEINT << 64) + ordinal) AS first FROM membership GROUP BY bucket
)
SELECT
    row_number() OVER (ORDER BY rank, ordinal) AS document,
    rank,
    ($sources::VARCHAR[])[rank + 1],
    ordinal,
    min(first) < (rank::HUGEINT << 64) + ordinal
FROM membership
JOIN first_in_bucket USING (bucket)
GROUP BY rank, ordinal
ORDER BY document;

SELECT (SELECT count(*) FROM linked), (SELECT coalesce(max(bucket), 0) FROM membership);
