INSERT INTO kept
SELECT undecided.* FROM undecided JOIN settled USING (ordinal) WHERE twin IS NULL;
