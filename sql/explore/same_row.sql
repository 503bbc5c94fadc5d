-- The row at one of $places, or else one of $source that has this hash. The nearest to where it was comes first.
SELECT source, ordinal
FROM (SELECT *, list_contains($places::VARCHAR[], source || ':' || ordinal) AS is_in_place FROM internal.verdicts)
WHERE is_in_place OR (source = $source AND hash = try_cast($hash::VARCHAR AS UBIGINT))
ORDER BY is_in_place DESC, source <> $source, abs(ordinal - $ordinal), rank, ordinal
LIMIT 1;
