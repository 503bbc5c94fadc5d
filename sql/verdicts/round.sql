-- A row that comes first both among the undecided rows with its hash and among those with its key is
-- kept, whatever becomes of the others. The rest must wait: the row ahead of one may yet be dropped
-- for another reason, and a dropped row knocks nothing out.
CREATE OR REPLACE TABLE waiting AS
SELECT ordinal FROM own_links WHERE follows_another;

INSERT INTO waiting
SELECT ordinal FROM undecided WHERE hash IS NOT NULL QUALIFY ordinal > min(ordinal) OVER (PARTITION BY hash);

INSERT INTO waiting
SELECT ordinal FROM undecided WHERE key IS NOT NULL QUALIFY ordinal > min(ordinal) OVER (PARTITION BY key);

INSERT INTO kept FROM undecided ANTI JOIN waiting USING (ordinal);

CREATE OR REPLACE TABLE undecided AS FROM undecided SEMI JOIN waiting USING (ordinal);
CREATE OR REPLACE TABLE undecided AS FROM undecided ANTI JOIN kept USING (hash);
CREATE OR REPLACE TABLE undecided AS FROM undecided ANTI JOIN kept USING (key);

SELECT count(*) FROM undecided;
