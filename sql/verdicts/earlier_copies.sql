-- For each list: the kept documents with the text of a row of this source that it excludes by key.
WITH barred_text AS (
    SELECT DISTINCT hash, list FROM named WHERE bars_copies(way, list) AND ordinal <= getvariable('last_ordinal')
),
kept_so_far AS (
    SELECT rank, source, ordinal, hash FROM earlier_verdicts WHERE reason IS NULL
    UNION ALL
    SELECT getvariable('rank'), source, ordinal, hash FROM own_kept
)
SELECT list, count(*), arg_min(source || ':' || ordinal, (rank::HUGEINT << 64) + ordinal, 5)
FROM kept_so_far JOIN barred_text USING (hash)
GROUP BY list
ORDER BY list;
