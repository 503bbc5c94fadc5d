-- Which input files give least? A file that keeps little is often a repeat or a bad crawl.
SELECT
    source,
    file,
    count(*) AS "rows",
    count(*) FILTER (reason IS NULL) AS kept,
    round(100 * kept / "rows", 1) AS percent_kept,
    coalesce(sum(n_tokens) FILTER (reason IS NULL), 0)::BIGINT AS kept_tokens
FROM documents
GROUP BY source, file
ORDER BY kept / "rows", source, file
LIMIT 100;
