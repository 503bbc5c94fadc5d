-- The start of one source's verdicts: the rows that passed the gates, less those that are barred.
-- If none of them is contested, the files from contenders.sql to duplicates.sql are skipped.
SET VARIABLE rank = $rank;
SET VARIABLE source = $source;

-- The candidates that are dropped. Duplicates join it later.
CREATE OR REPLACE TABLE outcome AS
-- Excluding a row by its key must not hand its place to a later copy of its text.
WITH barred_text AS (
    SELECT hash, list, min(after) AS after
    FROM (
        SELECT staged.hash, list, ordinal AS after FROM staged JOIN entries USING (key) WHERE gate IS NULL
        UNION ALL
        SELECT earlier.hash, list, 0 FROM earlier_verdicts AS earlier JOIN entries USING (key) WHERE reason = 'excluded'
    )
    GROUP BY ALL
),
listed AS (
    SELECT ordinal, list FROM staged JOIN entries USING (hash)
    UNION ALL
    SELECT ordinal, list FROM staged JOIN entries USING (key)
    UNION ALL
    SELECT ordinal, list FROM staged JOIN barred_text USING (hash) WHERE ordinal > after
    UNION ALL
    SELECT ordinal, list FROM caught
),
excluded AS (
    SELECT ordinal, min(list_position($lists::VARCHAR[], list)) AS first FROM listed GROUP BY ordinal
),
contaminated AS (
    SELECT ordinal, min(list_position($benchmarks::VARCHAR[], benchmark)) AS first FROM matches GROUP BY ordinal
)
SELECT ordinal, 'excluded' AS reason, ($lists::VARCHAR[])[first] AS detail,
    NULL::VARCHAR AS twin_source, NULL::BIGINT AS twin_ordinal
FROM excluded
UNION ALL
SELECT ordinal, 'contaminated', ($benchmarks::VARCHAR[])[first], NULL, NULL
FROM contaminated ANTI JOIN excluded USING (ordinal);

-- A row that is not contested has nothing in common with any other.
CREATE OR REPLACE TABLE contested AS SELECT ordinal FROM own_links;
INSERT INTO contested SELECT ordinal FROM staged SEMI JOIN repeated_hash USING (hash);
INSERT INTO contested
SELECT ordinal FROM staged SEMI JOIN repeated_key ON key_print(source, key) = print WHERE dedup_key(source, key) IS NOT NULL;

SELECT count(*) FROM contested;
