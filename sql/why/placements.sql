-- Where the subjects and their kept twins are in the plan.
WITH wanted AS (
    SELECT source, ordinal FROM subject
    UNION
    SELECT duplicate_of_source, duplicate_of_ordinal FROM subject WHERE duplicate_of_source IS NOT NULL
)
SELECT source, ordinal, split, shard, position, token_offset, epoch, phase, pool, piece
FROM plan
SEMI JOIN wanted USING (source, ordinal)
ORDER BY split, shard, position;
