-- Deal the rows of `unsorted` into slices of equal stretches of `progress`, which runs from 0 to about 1.
SET preserve_insertion_order = false;

COPY (
    SELECT * EXCLUDE (progress), least(floor(progress * $count::INTEGER), $count::INTEGER - 1)::INTEGER AS slice
    FROM unsorted
) TO $path (FORMAT parquet, COMPRESSION uncompressed, DICTIONARY_SIZE_LIMIT 256, PARTITION_BY slice, OVERWRITE);

SET preserve_insertion_order = true;
