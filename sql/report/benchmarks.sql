SELECT benchmark, count(DISTINCT (source, ordinal)) AS documents, count(DISTINCT item) AS items
FROM contamination
GROUP BY benchmark;
