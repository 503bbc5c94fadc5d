-- The contested candidates, less those that an earlier source has kept a copy of.
CREATE OR REPLACE TABLE contender AS
SELECT ordinal, dedup_hash(hash) AS hash, dedup_key(source, key) AS key
FROM staged
SEMI JOIN contested USING (ordinal)
ANTI JOIN outcome USING (ordinal)
WHERE gate IS NULL;

-- Only kept documents count against later ones, so a row over its budget removes nothing.
CREATE OR REPLACE VIEW earlier AS
SELECT rank, source, ordinal, hash, shared_key(source, key) AS key FROM earlier_verdicts WHERE reason IS NULL;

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
CREATE OR REPLACE TABLE resolved (ordinal BIGINT, twin BIGINT, similarity DOUBLE);

SELECT count(*) FROM undecided;
