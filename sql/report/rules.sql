-- The rows that each quality rule drops, and those dropped for each language that was found.
SELECT source, reason, CASE WHEN reason = 'wrong_language' THEN split_part(detail, ' ', 1) ELSE detail END AS value, count(*) AS documents
FROM internal.verdicts
WHERE reason IN ('wrong_language', 'low_quality')
GROUP BY rank, source, reason, value
ORDER BY rank, documents DESC, value;
