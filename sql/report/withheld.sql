-- A source that does not train is not published, so a report shows none of its rows either.
INSERT INTO withheld
SELECT source, ordinal FROM internal.verdicts ANTI JOIN withheld USING (source, ordinal) WHERE NOT list_contains($sources::VARCHAR[], source);
