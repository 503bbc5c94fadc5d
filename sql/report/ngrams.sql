-- For each benchmark, the matched words that are the evidence against the most documents.
WITH counted AS (
    SELECT benchmark, evidence, count(DISTINCT (source, ordinal)) AS documents, min(item) AS item
    FROM contamination
    WHERE evidence IS NOT NULL
    GROUP BY benchmark, evidence
)
FROM counted
QUALIFY row_number() OVER (PARTITION BY benchmark ORDER BY documents DESC, evidence) <= $most
ORDER BY benchmark, documents DESC, evidence;
