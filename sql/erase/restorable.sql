-- The stage files that lack the text of a row which no list names any more.
SELECT DISTINCT filename FROM every_row ANTI JOIN to_erase USING (filename, ordinal) WHERE is_erased;
