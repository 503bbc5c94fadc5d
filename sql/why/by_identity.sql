-- The first rows with this hash or key, each with the number of them all.
WITH found AS (
    SELECT rank, source, ordinal FROM internal.verdicts WHERE hash = $hash::UBIGINT OR key = $key::VARCHAR
)
SELECT source, ordinal, (SELECT count(*) FROM found) FROM found ORDER BY rank, ordinal LIMIT $most;
