-- For each length at which a trainer crops, the train documents that are longer, and their tokens.
WITH documents AS (
    SELECT n_tokens + $separators AS length FROM stream WHERE split = 'train'
)
SELECT crop, max(length), count(*) FILTER (length > crop), coalesce(sum(length) FILTER (length > crop), 0)
FROM documents, unnest($crops::INTEGER[]) AS crops (crop)
GROUP BY crop
ORDER BY crop;
