-- The outer bins also have the values beyond them.
SELECT
    source,
    least(greatest(coalesce(floor((value - $low) / nullif($high - $low, 0) * $bins), 0), 0), $bins - 1)::INTEGER AS bin,
    count(*) AS documents,
    min(value) AS least,
    max(value) AS most
FROM measured
WHERE value IS NOT NULL
GROUP BY rank, source, bin
ORDER BY rank, bin;
