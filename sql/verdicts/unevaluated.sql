-- The first row on which an exclusion's `where` fails. Among the rows read ahead, that does not matter.
SELECT list, ordinal FROM caught WHERE failed AND ordinal <= getvariable('last_ordinal') ORDER BY ordinal, list LIMIT 1;
