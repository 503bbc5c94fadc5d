-- The verdicts on the earlier sources: those of small sources from a table that grows, and the rest from their files.
CREATE TABLE IF NOT EXISTS small_verdicts AS
SELECT rank, source, ordinal, hash, key, reason FROM new_verdicts WHERE false;

INSERT INTO small_verdicts
SELECT rank, source, ordinal, hash, key, reason FROM new_verdicts;

CREATE OR REPLACE VIEW earlier_verdicts AS
FROM small_verdicts
UNION ALL
SELECT rank, source, ordinal, hash, key, reason FROM large_verdicts;
