-- With the kept set known, each other row gets the first reason that fits it.
INSERT INTO hash_holder SELECT getvariable('rank'), getvariable('source'), ordinal, hash FROM kept;
INSERT INTO key_holder SELECT getvariable('rank'), getvariable('source'), ordinal, key FROM kept;

CREATE OR REPLACE TABLE outcome AS
SELECT ordinal, reason, detail, NULL::VARCHAR AS twin_source, NULL::BIGINT AS twin_ordinal FROM barred;

-- A holder that comes after the row was not yet kept when the row was read.
INSERT INTO outcome
SELECT beaten.ordinal, 'exact_dup', NULL, holder.source, holder.ordinal
FROM beaten JOIN hash_holder AS holder USING (hash)
WHERE holder.rank < getvariable('rank') OR holder.ordinal < beaten.ordinal;

CREATE OR REPLACE TABLE beaten AS FROM beaten ANTI JOIN outcome USING (ordinal);

INSERT INTO outcome
SELECT beaten.ordinal, 'key_dup', NULL, holder.source, holder.ordinal
FROM beaten JOIN key_holder AS holder USING (key)
WHERE holder.rank < getvariable('rank') OR holder.ordinal < beaten.ordinal;

INSERT INTO outcome
SELECT settled.ordinal, 'near_dup', printf('similarity %.3f', floor(similarity * 1000) / 1000), source, linked.ordinal
FROM linked JOIN settled ON linked.document = settled.twin;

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
) TO $path (FORMAT parquet, USE_TMP_FILE false);
