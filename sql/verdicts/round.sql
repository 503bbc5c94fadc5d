-- A row that comes first both among the undecided rows with its hash and among those with its key is
-- kept, whatever becomes of the others. The rest must wait: the row ahead of one may yet be dropped
-- for another reason, and a dropped row knocks nothing out.
CREATE OR REPLACE TABLE waiting AS
WITH first_of_hash AS (
    SELECT hash, min(ordinal) AS first FROM undecided WHERE hash IS NOT NULL GROUP BY hash HAVING count(*) > 1
),
first_of_key AS (
    SELECT key, min(ordinal) AS first FROM undecided WHERE key IS NOT NULL GROUP BY key HAVING count(*) > 1
)
SELECT undecided.*
FROM undecided
LEFT JOIN first_of_hash USING (hash)
LEFT JOIN first_of_key USING (key)
LEFT JOIN own_links USING (ordinal)
WHERE ordinal > first_of_hash.first OR ordinal > first_of_key.first OR own_links.follows_another;

INSERT INTO kept
FROM undecided ANTI JOIN waiting USING (ordinal);

CREATE OR REPLACE TABLE undecided AS
SELECT waiting.*
FROM waiting
ANTI JOIN kept USING (hash)
ANTI JOIN kept AS by_key USING (key);

SELECT count(*) FROM undecided;
