-- With the kept set known, each other row gets the first reason that fits it.
CREATE OR REPLACE TABLE duplicate AS
WITH beaten AS (
    FROM candidate ANTI JOIN kept USING (ordinal)
),
holder AS NOT MATERIALIZED (
    FROM earlier
    UNION ALL
    SELECT getvariable('rank'), getvariable('source'), ordinal, hash, key FROM kept
),
-- A holder that comes after the row was not yet kept when the row was read.
same_hash AS (
    SELECT beaten.ordinal, holder.source AS twin_source, holder.ordinal AS twin_ordinal
    FROM beaten JOIN holder USING (hash)
    WHERE holder.rank < getvariable('rank') OR holder.ordinal < beaten.ordinal
),
same_key AS (
    SELECT beaten.ordinal, holder.source AS twin_source, holder.ordinal AS twin_ordinal
    FROM beaten JOIN holder USING (key)
    WHERE holder.rank < getvariable('rank') OR holder.ordinal < beaten.ordinal
)
SELECT *, 'exact_dup' AS reason, NULL::VARCHAR AS detail FROM same_hash
UNION ALL
SELECT *, 'key_dup', NULL FROM same_key ANTI JOIN same_hash USING (ordinal)
UNION ALL
SELECT settled.ordinal, linked.source, linked.ordinal, 'near_dup', printf('similarity %.3f', floor(similarity * 1000) / 1000)
FROM settled JOIN linked ON settled.twin = linked.document;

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
        coalesce(gate, barred.reason, duplicate.reason) AS reason,
        CASE WHEN gate IS NOT NULL THEN gate_detail ELSE coalesce(barred.detail, duplicate.detail) END AS detail,
        duplicate.twin_source AS duplicate_of_source,
        duplicate.twin_ordinal AS duplicate_of_ordinal
    FROM staged
    LEFT JOIN barred USING (ordinal)
    LEFT JOIN duplicate USING (ordinal)
    WHERE ordinal <= getvariable('last_ordinal')
) TO $path (FORMAT parquet, USE_TMP_FILE false);
