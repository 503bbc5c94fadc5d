-- The planned documents that another snapshot's list names, or whose text it names under another key.
WITH listed_text AS (
    SELECT hash, list FROM entries WHERE hash IS NOT NULL
    UNION
    SELECT verdict.hash, list FROM internal.verdicts AS verdict JOIN entries USING (key)
),
listed AS (
    SELECT source, ordinal, list FROM internal.verdicts JOIN listed_text USING (hash) WHERE reason IS NULL
)
SELECT list, count(*) FROM listed SEMI JOIN plan USING (source, ordinal) GROUP BY list ORDER BY list;
