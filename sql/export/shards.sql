-- The stretch of the stream that each file holds. Some formats have one file for each split.
SELECT split, min(place) AS start, max(place) + 1, sum(n_tokens), list(DISTINCT source)
FROM internal.plan_files
GROUP BY split, CASE WHEN $sharded THEN shard END
ORDER BY start;
