-- For each source: the kept documents that a limit cut, the share of the kept text that went with the
-- cuts, and how far it was read.
SELECT
    source,
    count(*) FILTER (truncated AND reason IS NULL) AS cut_documents,
    coalesce(sum(cut_chars) FILTER (reason IS NULL) / nullif(sum(n_chars) FILTER (reason IS NULL), 0), 0) AS cut_share,
    max(ordinal) AS last_ordinal
FROM internal.verdicts
GROUP BY source;
