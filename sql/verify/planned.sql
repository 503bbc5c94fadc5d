-- The plan, numbered as the export's files are: some formats have one file for each split.
SET VARIABLE sharded = $sharded::BOOLEAN;

CREATE VIEW planned AS
WITH first AS (
    SELECT split, min(place) AS first_place FROM plan_file GROUP BY split
)
SELECT
    split,
    CASE WHEN getvariable('sharded') THEN shard ELSE 0 END AS shard,
    CASE WHEN getvariable('sharded') THEN position ELSE place - first_place END AS position,
    source,
    ordinal,
    n_tokens
FROM plan_file
JOIN first USING (split);
