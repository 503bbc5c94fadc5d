-- For each source, the kept documents that a rule would drop, and those that would come back if it took the place of
-- the filter $replaced. In the view `tried`, `passes` is the rule's value, and a null rejects a row as it does in a filter.
WITH counted AS (
    SELECT rank, reason IS NULL AS is_kept, passes, count(*) AS documents, sum(n_tokens) AS tokens
    FROM tried
    WHERE reason IS NULL OR (reason = 'rejected' AND detail = $replaced::VARCHAR AND passes)
    GROUP BY ALL
)
SELECT
    rank,
    coalesce(sum(documents) FILTER (is_kept), 0) AS kept,
    coalesce(sum(tokens) FILTER (is_kept), 0) AS kept_tokens,
    coalesce(sum(documents) FILTER (passes IS NOT TRUE), 0) AS dropped,
    coalesce(sum(tokens) FILTER (passes IS NOT TRUE), 0) AS dropped_tokens,
    coalesce(sum(documents) FILTER (passes IS NULL), 0) AS nulls,
    coalesce(sum(documents) FILTER (NOT is_kept), 0) AS regained,
    coalesce(sum(tokens) FILTER (NOT is_kept), 0) AS regained_tokens
FROM counted
GROUP BY rank
ORDER BY rank;
