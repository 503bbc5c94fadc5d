-- The planned documents of one stage file.
SELECT ordinal, piece, place, n_tokens
FROM route
WHERE source = $source AND ordinal > $start AND ordinal <= $end
ORDER BY ordinal, place;
