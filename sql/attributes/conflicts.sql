-- An outside table's first key or hash with two values. Most have one entry, so the repeated ones are found first.
SET preserve_insertion_order = false;

CREATE TABLE repeated AS
SELECT hash(subject) AS print FROM outside WHERE subject IS NOT NULL GROUP BY print HAVING count(*) > 1;

SELECT subject, min(value), max(value)
FROM outside SEMI JOIN repeated ON hash(subject) = print
GROUP BY subject
HAVING min(value) <> max(value)
ORDER BY subject
LIMIT 1;
