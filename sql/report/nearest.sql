-- The documents nearest to a threshold on each side.
WITH sided AS (
    SELECT *, value > $threshold OR (value = $threshold AND $is_tie_above) AS is_above
    FROM measured
    WHERE value IS NOT NULL AND coalesce(list_contains($sources::VARCHAR[], source), true)
),
nearest AS (
    SELECT is_above, unnest(arg_min((value, source, ordinal), (abs(value - $threshold), rank, ordinal), $most)) AS found
    FROM sided
    GROUP BY is_above
)
SELECT is_above, found[1], found[2], found[3] FROM nearest ORDER BY ALL;
