-- Which near duplicates are least like their kept twins? Read them to judge the threshold.
SELECT
    source,
    ordinal,
    split_part(detail, ' ', 2)::DOUBLE AS similarity,
    duplicate_of_source,
    duplicate_of_ordinal
FROM dropped
WHERE reason = 'near_dup'
ORDER BY similarity, source, ordinal
LIMIT 100;
