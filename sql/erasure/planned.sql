-- How many of the rows in `excluded` stand in these splits of the plan.
SELECT count(DISTINCT (source, ordinal))
FROM excluded
SEMI JOIN (FROM plan WHERE list_contains($splits::VARCHAR[], split)) USING (source, ordinal);
