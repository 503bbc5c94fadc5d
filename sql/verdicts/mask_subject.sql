-- How many documents a source's mask must cover, and a digest of them.
SELECT count(*), coalesce(sum(md5_number_lower(concat_ws(':', ordinal, hash))), 0)::VARCHAR
FROM internal.loop_verdicts_files
WHERE source = $source AND reason IS NULL;
