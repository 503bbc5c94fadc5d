-- The source's verdicts: a gate comes before any other reason.
COPY (
    SELECT
        source,
        ordinal,
        getvariable('rank')::INTEGER AS rank,
        hash,
        key,
        split_hash,
        text_hash,
        n_tokens,
        n_chars,
        truncated,
        cut_chars,
        coalesce(gate, outcome.reason) AS reason,
        CASE WHEN gate IS NOT NULL THEN gate_detail ELSE outcome.detail END AS detail,
        twin_source AS duplicate_of_source,
        twin_ordinal AS duplicate_of_ordinal
    FROM staged
    LEFT JOIN outcome USING (ordinal)
    WHERE ordinal <= getvariable('last_ordinal')
) TO $path (FORMAT parquet, USE_TMP_FILE false, DICTIONARY_SIZE_LIMIT 256);
