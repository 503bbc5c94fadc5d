-- For each benchmark, the documents that match it and the items that they match.
SELECT benchmark, count(DISTINCT (source, ordinal)) AS documents, count(DISTINCT item) AS items
FROM contamination
GROUP BY benchmark;
