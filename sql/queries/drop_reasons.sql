-- What was dropped, and for what exactly? The detail is the rule, limit, list or benchmark.
WITH counted AS (
    SELECT source, reason, CASE WHEN reason <> 'near_dup' THEN detail END AS detail, count(*) AS documents
    FROM documents
    GROUP BY ALL
)
SELECT *, round(100 * documents / sum(documents) OVER (PARTITION BY source), 1) AS percent_of_source
FROM counted
QUALIFY reason IS NOT NULL
ORDER BY documents DESC, source, reason, detail;
