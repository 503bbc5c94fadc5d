-- Which web sites give the most kept tokens? It counts the documents whose key is a URL.
WITH sited AS (
    SELECT regexp_extract(lower(key), '^https?://(?:[^/?#]*@)?(?:www\.)?([^/:?#]+)', 1) AS domain, n_tokens FROM kept
)
SELECT domain, count(*) AS documents, sum(n_tokens)::BIGINT AS tokens
FROM sited
WHERE domain <> ''
GROUP BY domain
ORDER BY tokens DESC, domain
LIMIT 100;
