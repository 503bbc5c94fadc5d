-- A few rows for each reason, from as many sources as have it, and the same ones on every run.
WITH drawn AS (
    SELECT
        reason, rank, source,
        count(*) AS documents,
        arg_min(ordinal, md5_number_lower(ordinal::VARCHAR), $most) AS ordinals
    FROM internal.verdicts
    GROUP BY reason, rank, source
),
listed AS (
    SELECT *, unnest(ordinals) AS ordinal, generate_subscripts(ordinals, 1) AS turn FROM drawn
)
SELECT source, ordinal
FROM listed
QUALIFY row_number() OVER (PARTITION BY reason ORDER BY turn, documents DESC, rank) <= $most
ORDER BY rank, ordinal;
