-- Which web sites give the most kept tokens? It counts the documents that have a URL.
WITH sited AS (
    SELECT regexp_extract(lower(url), '^https?://(?:[^/?#]*@)?(?:www\.)?([^/:?#]+)', 1) AS domain, n_tokens FROM kept
)
SELECT domain, count(*) AS documents, sum(n_tokens)::BIGINT AS tokens
FROM sited
WHERE domain <> ''
GROUP BY domain
ORDER BY tokens DESC, domain
LIMIT 100;
