-- Where the first uid that occurs more than once lies, the held-out tier first, and how many such uids there are.
WITH repeated AS (SELECT uid FROM read_parquet($index) GROUP BY uid HAVING count(*) > 1)
SELECT DISTINCT uid, tier, path, (SELECT count(*) FROM repeated)
FROM read_parquet($index)
WHERE uid = (SELECT min(uid) FROM repeated)
ORDER BY tier = $heldout DESC, tier, path;
