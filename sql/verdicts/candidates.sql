-- The start of one source's verdicts: the rows that passed the gates, less those that are barred.
-- If none of them is contested, the files from contenders.sql to duplicates.sql are skipped.
SET VARIABLE rank = $rank;
SET VARIABLE source = $source;

-- The candidates that are dropped. Duplicates join it later.
CREATE OR REPLACE TABLE outcome AS
WITH barred AS (
    SELECT ordinal, list, false AS is_twin, NULL::VARCHAR AS listed_source, NULL::BIGINT AS listed_ordinal
    FROM (SELECT ordinal, list FROM listed UNION ALL SELECT ordinal, list FROM caught)
    UNION ALL
    SELECT ordinal, list, true, listed_source, listed_ordinal FROM twins
),
-- A rule that names the row itself comes before one that takes it for a twin.
excluded AS (
    SELECT ordinal, min({
        'is_twin': is_twin, 'place': list_position($lists::VARCHAR[], list),
        'source': listed_source, 'ordinal': listed_ordinal
    }) AS first
    FROM barred
    GROUP BY ordinal
),
contaminated AS (
    SELECT ordinal, min(list_position($benchmarks::VARCHAR[], benchmark)) AS first FROM matches GROUP BY ordinal
),
rejected AS (
    SELECT ordinal, min(list_position($filters::VARCHAR[], filter)) AS first FROM rejections GROUP BY ordinal
)
SELECT ordinal, 'excluded' AS reason, ($lists::VARCHAR[])[first.place] AS detail,
    first.source AS twin_source, first.ordinal AS twin_ordinal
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
