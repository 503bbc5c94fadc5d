-- The stream in blocks of about $size, none of which crosses a shard's end. Buckets are made of them.
SELECT min(place) AS start, max(place) + 1, sum(n_tokens + $overhead::BIGINT)
FROM stream
GROUP BY split, value, shard, (token_offset + position * $overhead::BIGINT) // $size::BIGINT
ORDER BY start;
