-- Each subject's strongest matches, with the number of them all.
SELECT source, ordinal, benchmark, item, matches, evidence, overlap, count(*) OVER (PARTITION BY source, ordinal) AS items
FROM contamination
SEMI JOIN subject USING (source, ordinal)
QUALIFY row_number() OVER (PARTITION BY source, ordinal ORDER BY overlap DESC, matches DESC, benchmark, item) <= $most
ORDER BY overlap DESC, matches DESC, benchmark, item;
