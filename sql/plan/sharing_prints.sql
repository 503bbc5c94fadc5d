-- `few` and `many` are two sets of documents, and `few_prints` and `many_prints` have at least their prints.
CREATE OR REPLACE TABLE few_print AS FROM few_prints SEMI JOIN few USING (source, ordinal);
CREATE OR REPLACE TABLE shared_print AS FROM many_prints SEMI JOIN few_print USING (print);
CREATE OR REPLACE TABLE shared_print AS SELECT shared_print.* FROM many JOIN shared_print USING (source, ordinal);

CREATE OR REPLACE TABLE equal AS
SELECT source, ordinal FROM few_print SEMI JOIN shared_print USING (print) WHERE $of_few
UNION
SELECT source, ordinal FROM shared_print WHERE NOT $of_few;

DROP TABLE few;
DROP TABLE many;
DROP TABLE few_print;
DROP TABLE shared_print;
