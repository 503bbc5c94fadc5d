-- Which benchmark items are in the sources? One that is in very many documents may be a stock phrase to ignore.
SELECT benchmark, item, count(*) AS documents, list(DISTINCT source ORDER BY source) AS sources, min(evidence) AS evidence
FROM contamination
GROUP BY benchmark, item
ORDER BY documents DESC, benchmark, item;
