-- The web sites with the most rows.
WITH sited AS (
    SELECT regexp_extract(lower(url), $pattern, 1) AS domain, reason, n_tokens
    FROM (SELECT source, ordinal, url FROM internal.stage_files WHERE url IS NOT NULL)
    JOIN internal.verdicts USING (source, ordinal)
    ANTI JOIN withheld USING (source, ordinal)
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
