-- The stretch of the stream that each of the plan's shards, and each part of validation, holds.
SELECT
    split, value, phase, min(place) AS start, max(place) + 1, sum(n_tokens), sum(planned_tokens), list(DISTINCT source),
    count(*) FILTER (is_ended)
FROM stream
GROUP BY split, value, phase, shard
ORDER BY start;
