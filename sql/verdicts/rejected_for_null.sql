-- For each filter, the rows that it rejects because its expression is null.
SELECT filter, count(*)
FROM rejections
SEMI JOIN (SELECT ordinal, detail AS filter FROM outcome WHERE reason = 'rejected') USING (ordinal, filter)
WHERE for_null AND ordinal <= getvariable('last_ordinal')
GROUP BY filter
ORDER BY filter;
