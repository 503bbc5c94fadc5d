-- The start of one source's verdicts: the rows that passed the gates, less those that are barred.
-- If none of them is contested, the files from contenders.sql to duplicates.sql are skipped.
SET VARIABLE rank = $rank;
SET VARIABLE source = $source;

-- The candidates that are dropped. Duplicates join it later.
CREATE OR REPLACE TABLE outcome AS
WITH excluded AS (
    SELECT ordinal, min(list_position($lists::VARCHAR[], list)) AS first
    FROM (FROM barred UNION ALL SELECT ordinal, list FROM caught)
    GROUP BY ordinal
),
contaminated AS (
    SELECT ordinal, min(list_position($benchmarks::VARCHAR[], benchmark)) AS first FROM matches GROUP BY ordinal
),
rejected AS (
    SELECT ordinal, min(list_position($filters::VARCHAR[], filter)) AS first FROM rejections GROUP BY ordinal
)
SELECT ordinal, 'excluded' AS reason, ($lists::VARCHAR[])[first] AS detail,
    NULL::VARCHAR AS twin_source, NULL::BIGINT AS twin_ordinal
FROM excluded
UNION ALL
SELECT ordinal, 'contaminated', ($benchmarks::VARCHAR[])[first], NULL, NULL
FROM contaminated ANTI JOIN excluded USING (ordinal)
UNION ALL
SELECT ordinal, 'rejected', ($filters::VARCHAR[])[first], NULL, NULL
FROM rejected ANTI JOIN excluded USING (ordinal) ANTI JOIN contaminated USING (ordinal);

-- A row that is not contested has nothing in common with any other.
CREATE OR REPLACE TABLE contested AS SELECT ordinal FROM own_links;
INSERT INTO contested SELECT ordinal FROM staged SEMI JOIN repeated_hash USING (hash);
INSERT INTO contested
SELECT ordinal FROM staged SEMI JOIN repeated_key ON key_fingerprint(source, key) = fingerprint WHERE dedup_key(source, key) IS NOT NULL;

SELECT count(*) FROM contested;
