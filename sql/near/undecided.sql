-- The linked documents that the ordered pass may look for a twin of.
SELECT document FROM own_links SEMI JOIN undecided USING (ordinal) ORDER BY document;
