-- Each part of validation with documents that the split lacks, or that the parts hold more often than it does.
WITH document AS NOT MATERIALIZED (
    SELECT split, position, coalesce(tokens, text) AS digest FROM read_parquet($exported) WHERE split != 'train'
),
surplus AS (
    SELECT digest FROM document GROUP BY digest HAVING count(*) FILTER (split != 'val') > count(*) FILTER (split = 'val')
)
SELECT split, count(*), min(position)
FROM document
SEMI JOIN surplus USING (digest)
WHERE split != 'val'
GROUP BY split
ORDER BY split;
