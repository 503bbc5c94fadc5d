-- The same for any lake that plans the same documents in the same shards.
WITH identified AS (
    SELECT *, xor(mix64(ordinal::UBIGINT), n_tokens::UBIGINT + (piece::UBIGINT << 32)) AS identity FROM stream
),
content AS (
    SELECT *, xor(xor(text_hash, mix64(identity)), mix64(place::UBIGINT)) AS content FROM identified
),
portion AS (
    SELECT
        held_out, nullif(phase, 0) AS later_phase, slot, rank,
        sum(mix64(content)) AS contents,
        sum(n_tokens) AS tokens
    FROM content
    GROUP BY ALL
)
SELECT sum(md5_number_lower(concat_ws(':', held_out, slot, source, contents, tokens, later_phase)))::VARCHAR
FROM portion
JOIN source USING (rank);
