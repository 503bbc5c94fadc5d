-- Why a source's rows have no text, by file. A parser's message has the place in the row, which does not count.
SELECT file, gate, regexp_replace(gate_detail, '\d+', 'N', 'g'), arg_min(gate_detail, ordinal), min(row), count(*)
FROM internal.stage_files
SEMI JOIN (FROM internal.verdicts WHERE source = $source AND coalesce(n_chars, 0) = 0) USING (source, ordinal)
GROUP BY ALL
ORDER BY min(ordinal);
