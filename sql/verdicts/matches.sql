-- The source's benchmark matches, up to its budget.
COPY (
    FROM matches WHERE ordinal <= getvariable('last_ordinal') ORDER BY ordinal, benchmark, item
) TO $path (FORMAT parquet, USE_TMP_FILE false);
