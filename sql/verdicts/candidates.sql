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

CREATE OR REPLACE VIEW candidate AS
SELECT ordinal, dedup_hash(hash) AS hash, dedup_key(key) AS key, n_tokens
FROM staged
ANTI JOIN barred USING (ordinal)
WHERE gate IS NULL;

CREATE OR REPLACE VIEW own_links AS
FROM linked WHERE rank = getvariable('rank');

-- A candidate that is no contender has nothing in common with any other row, so it is kept.
CREATE OR REPLACE TABLE contested AS SELECT ordinal FROM own_links;
INSERT INTO contested SELECT ordinal FROM staged SEMI JOIN repeated_hash USING (hash);
INSERT INTO contested SELECT ordinal FROM staged SEMI JOIN repeated_key ON key_print(source, key) = print;

CREATE OR REPLACE TABLE contender AS
SELECT ordinal, hash, key FROM candidate SEMI JOIN contested USING (ordinal);

-- Only kept documents count against later ones, so a row over its budget removes nothing.
CREATE OR REPLACE VIEW earlier AS
SELECT rank, source, ordinal, hash, shared_key(key) AS key FROM earlier_verdicts WHERE reason IS NULL;

CREATE OR REPLACE TABLE hash_holder AS
SELECT rank, source, ordinal, hash FROM earlier SEMI JOIN contender USING (hash);

CREATE OR REPLACE TABLE key_holder AS
SELECT rank, source, ordinal, key FROM earlier SEMI JOIN contender USING (key);

-- One join to a statement, here and in the rounds: DuckDB spills one reliably, but not several at once.
CREATE OR REPLACE TABLE undecided AS FROM contender ANTI JOIN hash_holder USING (hash);
CREATE OR REPLACE TABLE undecided AS FROM undecided ANTI JOIN key_holder USING (key);

-- The contenders that are kept.
CREATE OR REPLACE TABLE kept AS FROM undecided LIMIT 0;

-- Rows that the ordered pass keeps (no twin), or drops as near duplicates.
CREATE OR REPLACE TABLE settled (ordinal BIGINT, twin BIGINT, similarity DOUBLE);
