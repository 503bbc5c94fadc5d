-- Sums over a source's judged rows, its drops and its matches. They depend on neither order nor files.
SET VARIABLE last_digested = (SELECT max(ordinal) FROM digested_verdicts);

WITH staged AS (
    SELECT
        stir(ordinal::UBIGINT) AS place,
        xor(xor(coalesce(hash, 0), text_hash), coalesce(n_tokens, 0)::UBIGINT) AS content,
        md5_number_lower(concat_ws(chr(0), file, key, score, meta)) AS labels
    FROM digested_stage
    WHERE ordinal <= getvariable('last_digested')
),
blended AS (
    SELECT xor(xor(place, content), labels) AS blend FROM staged
)
SELECT
    (SELECT sum(stir(blend)) FROM blended)::VARCHAR,
    (
        SELECT sum(md5_number_lower(concat_ws(':', ordinal, reason, detail, duplicate_of_source, duplicate_of_ordinal)))
        FROM digested_verdicts
        WHERE reason IS NOT NULL
    )::VARCHAR,
    (SELECT sum(md5_number_lower(concat_ws(':', ordinal, benchmark, item, matches))) FROM digested_matches)::VARCHAR;
