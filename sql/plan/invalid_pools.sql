-- The first [[pool]] that has too many values, or a document whose `repeat` is no count.
WITH counted AS (
    SELECT entry, count(DISTINCT value) AS values FROM member GROUP BY entry HAVING count(DISTINCT value) > $values
)
SELECT entry, values, NULL AS source, NULL AS ordinal, NULL FROM counted
UNION ALL
SELECT entry, 0, source, ordinal, repeat
FROM member
WHERE repeat IS NULL OR repeat <> floor(repeat) OR repeat NOT BETWEEN 0 AND $repeats
ORDER BY entry, source, ordinal
LIMIT 1;
