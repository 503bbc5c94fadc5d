-- Keys that differ from the one given by a leading or a trailing part, or by case: the nearest in length first.
SELECT DISTINCT key
FROM internal.verdicts
WHERE contains(lower(key), lower($key)) OR ends_with(lower($key), '/' || lower(key))
ORDER BY abs(length(key) - length($key)), key
LIMIT 3;
