-- The entries of each exclusion table that match no row that was read.
SELECT list, count(*)
FROM entries
ANTI JOIN internal.verdicts USING (hash)
ANTI JOIN internal.verdicts AS by_key USING (key)
GROUP BY list
ORDER BY list;
