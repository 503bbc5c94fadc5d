-- What each filter rejects.
SELECT source, detail AS filter, count(*) AS documents, sum(n_tokens)::BIGINT AS tokens
FROM internal.verdicts
WHERE reason = 'rejected'
GROUP BY rank, source, detail
ORDER BY rank, documents DESC, detail;
