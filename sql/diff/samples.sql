-- A few rows for each change of reason, and the same ones on every run.
SELECT source, file, row, key, reason_before, reason_after, detail_after AS detail, source_before, ordinal_before, ordinal_after
FROM changed
WHERE reason_before <> reason_after AND 'kept' IN (reason_before, reason_after)
QUALIFY row_number() OVER (PARTITION BY reason_before, reason_after ORDER BY md5(concat_ws(':', source, file, row))) <= $most
ORDER BY reason_before, reason_after, source, file, row;
