-- The rows that the ordered pass has kept join those of the rounds.
INSERT INTO kept
SELECT undecided.* FROM undecided JOIN resolved USING (ordinal) WHERE twin IS NULL;
