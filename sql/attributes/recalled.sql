-- For each new row whose input an attribute has already had, the value that it gave. Stage files of different snapshots
-- have the same ordinals, so a value is joined to its row through `paired`, which says whose table it is.
COPY (
    WITH wanted AS (
        SELECT source, ordinal, input FROM staged_inputs WHERE gate IS NULL AND text_hash IS NOT NULL
    ),
    seen AS (
        SELECT input, any_value(value) AS value
        FROM (SELECT filename, ordinal, input FROM known_rows_inputs SEMI JOIN wanted USING (input)) AS own
        JOIN paired ON own.filename = stage_file
        JOIN known_values ON known_values.filename = values_file AND known_values.ordinal = own.ordinal
        GROUP BY input
    )
    SELECT source, ordinal, value FROM wanted JOIN seen USING (input) ORDER BY source, ordinal
) TO $path (FORMAT parquet, USE_TMP_FILE false, ROW_GROUP_SIZE 16384);
