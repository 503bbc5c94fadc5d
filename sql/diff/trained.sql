-- Where the documents that are now barred trained, with the benchmark items that they match.
WITH barred AS (
    FROM changed WHERE times_before > 0 AND reason_after IN ('excluded', 'contaminated')
),
matched AS (
    SELECT source, ordinal AS ordinal_after, benchmark AS detail_after, list(item ORDER BY item) AS items,
        max(overlap) AS overlap
    FROM contamination
    GROUP BY ALL
),
placed AS (
    SELECT source AS source_before, ordinal AS ordinal_before, shard, token_offset, place
    FROM before.internal.plan_files
    WHERE split = 'train'
)
SELECT
    source, file, row, key,
    reason_after AS reason,
    detail_after AS detail,
    CASE WHEN reason_after = 'contaminated' THEN items ELSE [] END AS items,
    overlap,
    ordinal_after,
    shard,
    token_offset AS "offset",
    count(*) OVER () AS places
FROM placed
JOIN barred USING (source_before, ordinal_before)
LEFT JOIN matched USING (source, ordinal_after, detail_after)
ORDER BY place
LIMIT $most;
