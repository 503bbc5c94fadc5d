-- The first few rows of `found`, the greatest overlap first, each with the number of them all.
SELECT source, ordinal, overlap, count(*) OVER () FROM found ORDER BY overlap DESC, rank, ordinal LIMIT $most;
