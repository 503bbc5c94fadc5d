-- The ordinals of the kept documents that a source's mask marks.
WITH numbered AS (
    SELECT ordinal, row_number() OVER (ORDER BY ordinal) - 1 AS place
    FROM internal.loop_verdicts_files
    WHERE source = $source AND reason IS NULL
)
SELECT ordinal FROM numbered SEMI JOIN marked USING (place) ORDER BY ordinal;
