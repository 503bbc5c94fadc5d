-- What counts as a duplicate. NULL equals nothing, so it stands for "this does not count".
SET VARIABLE exact = $exact;
SET VARIABLE keys = $keys;

CREATE MACRO dedup_hash(hash) AS CASE WHEN getvariable('exact') THEN hash END;

CREATE MACRO dedup_key(key) AS CASE WHEN getvariable('keys') <> 'off' THEN key END;

-- The keys that also count against later sources.
CREATE MACRO shared_key(key) AS CASE
    WHEN getvariable('keys') = 'global' THEN key
    WHEN getvariable('keys') = 'auto' AND regexp_matches(key, '^https?://', 'i') THEN key
END;

-- Filled by near/buckets.sql when near duplicates are looked for.
CREATE TABLE linked (document BIGINT, rank INTEGER, source VARCHAR, ordinal BIGINT, follows_another BOOLEAN);
