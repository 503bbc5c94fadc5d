-- The document at an offset of the file that holds the places $start to $end, each with so many separators.
WITH document AS (
    SELECT *, sum(n_tokens + $separators::BIGINT) OVER (ORDER BY place) AS end_offset
    FROM stream
    WHERE place >= $start AND place < $end
)
SELECT split, source, ordinal, piece, epoch, planned_tokens, ($offset - end_offset + n_tokens + $separators)::BIGINT
FROM document
WHERE $offset < end_offset
ORDER BY place
LIMIT 1;
