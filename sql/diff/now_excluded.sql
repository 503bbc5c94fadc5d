-- The planned documents that another snapshot's list names, or whose text it names under another key.
CREATE VIEW named_row AS SELECT source, ordinal, hash, unedited_hash, key FROM internal.stage_files;

WITH named AS (
    FROM listed('named_row')
),
barred AS (
    SELECT source, ordinal, list FROM named
    UNION
    SELECT verdict.source, verdict.ordinal, list
    FROM internal.verdicts AS verdict JOIN named USING (hash)
    WHERE way <> 'domain'
)
SELECT list, count(*) FROM barred SEMI JOIN plan USING (source, ordinal) GROUP BY list ORDER BY list;
