-- The start of one source's verdicts: the rows that passed the gates, less those that are barred,
-- less those that an earlier source has kept a copy of.
SET VARIABLE rank = $rank;
SET VARIABLE source = $source;

CREATE OR REPLACE TABLE barred AS
WITH listed AS (
    SELECT ordinal, list FROM staged JOIN entries USING (hash)
    UNION ALL
    SELECT ordinal, list FROM staged JOIN entries USING (key)
    UNION ALL
    SELECT ordinal, list FROM caught
),
excluded AS (
    SELECT ordinal, min(list_position($lists::VARCHAR[], list)) AS first FROM listed GROUP BY ordinal
),
contaminated AS (
    SELECT ordinal, min(list_position($benchmarks::VARCHAR[], benchmark)) AS first FROM matches GROUP BY ordinal
)
SELECT ordinal, 'excluded' AS reason, ($lists::VARCHAR[])[first] AS detail FROM excluded
UNION ALL
SELECT ordinal, 'contaminated', ($benchmarks::VARCHAR[])[first] FROM contaminated ANTI JOIN excluded USING (ordinal);

-- Only kept documents count against later ones, so a row over its budget removes nothing.
CREATE OR REPLACE VIEW earlier AS
SELECT rank, source, ordinal, dedup_hash(hash) AS hash, shared_key(key) AS key
FROM earlier_verdicts
WHERE reason IS NULL;

CREATE OR REPLACE VIEW candidate AS
SELECT ordinal, dedup_hash(hash) AS hash, dedup_key(key) AS key, n_tokens
FROM staged
ANTI JOIN barred USING (ordinal)
WHERE gate IS NULL;

CREATE OR REPLACE TABLE undecided AS
SELECT candidate.*
FROM candidate
ANTI JOIN earlier USING (hash)
ANTI JOIN earlier AS by_key USING (key);

CREATE OR REPLACE VIEW own_links AS
FROM linked WHERE rank = getvariable('rank');

CREATE OR REPLACE TABLE kept AS FROM undecided LIMIT 0;

-- Rows that the ordered pass keeps (no twin), or drops as near duplicates.
CREATE OR REPLACE TABLE settled (ordinal BIGINT, twin BIGINT, similarity DOUBLE);
