-- After the plan come the validation documents again, in one shard for each value in `val_value`.
CREATE TABLE val_part AS
SELECT
    planned.* REPLACE (
        0 AS shard,
        val_value.value AS value,
        row_number() OVER part - 1 AS position,
        (sum(n_tokens) OVER part - n_tokens)::BIGINT AS token_offset,
        (SELECT max(place) FROM planned_stream) + row_number() OVER (ORDER BY val_value.value, planned.place) AS place
    )
FROM planned_stream AS planned
JOIN val_value USING (source, ordinal)
WHERE split = 'val' AND val_value.value != ''
WINDOW part AS (PARTITION BY val_value.value ORDER BY planned.place);

CREATE OR REPLACE VIEW parted_stream AS
FROM planned_stream UNION ALL BY NAME FROM val_part;
