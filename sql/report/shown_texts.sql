-- An attribute may copy its row's text, so a value that only withheld rows have is withheld too.
CREATE OR REPLACE VIEW measured AS
SELECT * REPLACE (
    CASE WHEN value IS NULL OR value IN (SELECT value FROM every_value ANTI JOIN withheld USING (source, ordinal)) THEN value ELSE '(withheld)' END AS value
)
FROM every_value;
