-- Each source's commonest values, and the rest together as null.
WITH counted AS (
    SELECT rank, source, left(value, 200) AS value, count(*) AS documents FROM measured WHERE value IS NOT NULL GROUP BY ALL
),
ranked AS (
    SELECT *, row_number() OVER (PARTITION BY rank ORDER BY documents DESC, value) <= $most AS is_common FROM counted
)
SELECT source, CASE WHEN is_common THEN value END AS value, sum(documents)::BIGINT AS documents
FROM ranked
GROUP BY rank, 1, 2, is_common
ORDER BY rank, is_common DESC, 3 DESC, 2;
