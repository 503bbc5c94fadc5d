-- The entries of each exclusion table that match no row that was read.
WITH matched AS (
    SELECT list, row FROM internal.verdicts JOIN entries USING (hash)
    UNION
    SELECT list, row FROM internal.verdicts JOIN entries USING (key)
    UNION
    SELECT list, entries.row FROM internal.stage_files JOIN entries ON unedited_hash = entries.hash
)
SELECT list, count(*) FROM entries ANTI JOIN matched USING (list, row) GROUP BY list ORDER BY list;
