-- For each source, the kept documents that a rule would drop, and the rejected ones that it would let through. In the
-- view `tried`, `passes` is the rule's value, and a null rejects a row as it does in a filter. `held_back` has the rows
-- that only the comparison which the rule replaces is known to reject.
WITH counted AS (
    SELECT rank, reason IS NULL AS is_kept, passes, count(*) AS documents, sum(n_tokens) AS tokens
    FROM tried
    WHERE reason IS NULL OR (reason = 'rejected' AND passes AND (source, ordinal) IN (SELECT source, ordinal FROM held_back))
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
