-- The linked documents of one stage file.
SELECT ordinal FROM linked WHERE rank = $rank AND ordinal > $start AND ordinal <= $end ORDER BY ordinal;
