-- The web sites with the most rows.
WITH sited AS (
    SELECT regexp_extract(lower(key), $pattern, 1) AS domain, reason, n_tokens
    FROM internal.verdicts ANTI JOIN withheld USING (source, ordinal)
    WHERE key IS NOT NULL
)
SELECT
    domain,
    count(*) AS documents,
    count(*) FILTER (reason IS NULL) AS kept,
    coalesce(sum(n_tokens) FILTER (reason IS NULL), 0)::BIGINT AS tokens
FROM sited
WHERE domain <> ''
GROUP BY domain
ORDER BY documents DESC, domain
LIMIT $most;
