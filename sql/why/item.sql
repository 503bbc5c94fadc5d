-- One row of a benchmark may hold several strings.
SELECT "column", text FROM read_parquet($path, hive_partitioning = false) WHERE item = $item;
