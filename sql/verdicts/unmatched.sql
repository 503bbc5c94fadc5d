-- For each exclusion table, how many entries match no row that was read, and the first of them.
WITH matched AS (
    SELECT list, row FROM internal.verdicts JOIN entries USING (hash)
    UNION
    SELECT list, row FROM internal.verdicts JOIN entries USING (key)
    UNION
    SELECT list, entries.row FROM internal.stage_files JOIN entries ON unedited_hash = entries.hash
)
SELECT list, count(*), arg_min(coalesce(key, hash::VARCHAR), row)
FROM entries
ANTI JOIN matched USING (list, row)
GROUP BY list
ORDER BY list;
