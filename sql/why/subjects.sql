-- The verdicts of the few rows to explain. The other files here join against this table.
CREATE OR REPLACE TEMP TABLE subject AS
WITH wanted AS (
    SELECT unnest($sources::VARCHAR[]) AS source, unnest($ordinals::BIGINT[]) AS ordinal
)
SELECT source, ordinal, reason, detail, duplicate_of_source, duplicate_of_ordinal,
    CASE WHEN reason IS NULL THEN 1 + coalesce(duplicates, 0) END AS copies
FROM internal.verdicts
SEMI JOIN wanted USING (source, ordinal)
LEFT JOIN internal.duplicates USING (source, ordinal);

FROM subject;
