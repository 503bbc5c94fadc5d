-- One source's verdicts in reading order, each with its split and its row group.
-- Groups are cut by the size of the rows read so far. That depends neither on where stage files end nor on the
-- verdicts, so a takedown or a larger budget leaves the other groups as they were.
SELECT
    ordinal,
    CASE
        WHEN reason IS NOT NULL THEN 'dropped'
        WHEN $is_borrowed THEN CASE WHEN leaked.ordinal IS NULL THEN 'train' ELSE 'validation' END
        WHEN split_hash % nullif($val_stride::UBIGINT, 0) = 0 AND leaked.ordinal IS NULL THEN 'validation'
        ELSE 'train'
    END AS split,
    (coalesce(
        sum(200 + CASE WHEN n_tokens IS NULL THEN 0 ELSE n_chars - cut_chars END)
            OVER (ORDER BY ordinal ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
        0
    ) // $group_chars)::BIGINT AS row_group,
    withheld.ordinal IS NOT NULL AS withheld,
    reason,
    CASE WHEN reason <> 'unreadable' THEN detail END AS detail,  -- a parser's message may quote a path
    duplicate_of_source,
    duplicate_of_ordinal
FROM internal.verdicts
LEFT JOIN withheld USING (source, ordinal)
LEFT JOIN leaked USING (source, ordinal)
WHERE source = $source
ORDER BY ordinal;
