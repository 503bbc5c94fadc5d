-- An outside table's value for each staged row that has one, in order. The two are joined on the stage column $on.
SET VARIABLE joined_on = $on;

CREATE VIEW wanted AS
SELECT source, ordinal, COLUMNS(lambda name: name = getvariable('joined_on')) AS subject
FROM staged
WHERE gate IS NULL AND text_hash IS NOT NULL;

CREATE TABLE found AS SELECT source, ordinal, value FROM wanted JOIN outside USING (subject) WHERE value IS NOT NULL;

COPY (
    SELECT DISTINCT ON (source, ordinal) * FROM found ORDER BY source, ordinal
) TO $path (FORMAT parquet, ROW_GROUP_SIZE 16384, USE_TMP_FILE false);
