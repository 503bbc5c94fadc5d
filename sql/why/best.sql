SELECT source, ordinal, overlap, count(*) OVER () FROM found ORDER BY overlap DESC, rank, ordinal LIMIT $most;
