-- For each source, the kept documents that a limit cut, and the share of their source's kept text that went.
SELECT
    source,
    count(*) FILTER (truncated) AS cut_documents,
    coalesce(sum(cut_chars) / nullif(sum(n_chars), 0), 0) AS cut_share
FROM internal.verdicts
WHERE reason IS NULL
GROUP BY source;
