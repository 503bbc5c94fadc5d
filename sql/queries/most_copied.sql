-- Which kept documents have the most duplicates? `mixlake why SOURCE:ORDINAL` shows one.
SELECT
    duplicate_of_source AS source,
    duplicate_of_ordinal AS ordinal,
    count(*) AS copies,
    count(*) FILTER (reason = 'exact_dup') AS by_text,
    count(*) FILTER (reason = 'key_dup') AS by_key,
    count(*) FILTER (reason = 'near_dup') AS by_similarity
FROM dropped
WHERE reason IN ('exact_dup', 'key_dup', 'near_dup')
GROUP BY duplicate_of_source, duplicate_of_ordinal
ORDER BY copies DESC, 1, 2
LIMIT 100;
