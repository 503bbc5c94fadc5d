-- The commonest values of the view `measured` over all sources, each with the number of different values.
SELECT value, count(*) AS documents, count(*) OVER () AS different
FROM measured
WHERE value IS NOT NULL
GROUP BY value
ORDER BY documents DESC, value
LIMIT $most;
