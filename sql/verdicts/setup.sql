-- The verdict queries are written so that the small side of every join is on the right. The optimiser's
-- guesses about Parquet files would sometimes turn one round, and hash the whole stage in memory.
SET disabled_optimizers = 'join_order,build_side_probe_side';
SET preserve_insertion_order = false;

-- What counts as a duplicate. NULL equals nothing, so it stands for "this does not count".
SET VARIABLE exact = $exact;
SET VARIABLE keys = $keys;
SET VARIABLE keyed = $keyed::VARCHAR[];

CREATE MACRO dedup_hash(hash) AS CASE WHEN getvariable('exact') THEN hash END;

-- An automatic key may be a repository's name, or the URL that all the passages of a page share. So a key counts
-- only where the recipe names it, or with `keys = "global"`.
CREATE MACRO dedup_key(source, key) AS CASE
    WHEN getvariable('keys') = 'global' THEN key
    WHEN getvariable('keys') = 'auto' AND list_contains(getvariable('keyed'), source) THEN key
END;

-- Of those, the keys that also count against later sources.
CREATE MACRO shared_key(source, key) AS CASE
    WHEN getvariable('keys') = 'global' OR starts_with(key, 'https://') OR lower(key[:8]) SIMILAR TO 'https?://.*'
    THEN dedup_key(source, key)
END;

-- Most rows share their hash and key with no other row, and need no part in any join. Finding the rest
-- takes 8 bytes a row. A key's fingerprint only narrows the search: the key itself decides.
CREATE MACRO key_fingerprint(source, key) AS hash(key, CASE WHEN shared_key(source, key) IS NULL THEN source END);

CREATE TABLE repeated_hash AS
SELECT hash FROM whole_stage WHERE gate IS NULL AND dedup_hash(hash) IS NOT NULL GROUP BY hash HAVING count(*) > 1;

CREATE TABLE repeated_key AS
SELECT key_fingerprint(source, key) AS fingerprint
FROM whole_stage
WHERE gate IS NULL AND dedup_key(source, key) IS NOT NULL
GROUP BY fingerprint
HAVING count(*) > 1;


-- Filled by near/buckets.sql when near duplicates are looked for.
CREATE TABLE linked (document BIGINT, rank INTEGER, source VARCHAR, ordinal BIGINT, follows_another BOOLEAN);

CREATE OR REPLACE VIEW own_links AS
FROM linked WHERE rank = getvariable('rank');
