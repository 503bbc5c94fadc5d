-- Sums over a source's judged rows, its drops and its matches. They depend on neither order nor files, and
-- erasing an excluded row, which takes away its text, meta and evidence, leaves them as they are.
SET VARIABLE last_digested = (SELECT max(ordinal) FROM digested_verdicts);

WITH staged AS (
    SELECT
        mix64(ordinal::UBIGINT) AS place,
        xor(coalesce(hash, 0), coalesce(n_tokens, 0)::UBIGINT) AS content,
        md5_number_lower(concat_ws(chr(0), file, key, score, edits, url, id)) AS labels
    FROM digested_stage
    WHERE ordinal <= getvariable('last_digested')
),
blended AS (
    SELECT xor(xor(place, content), labels) AS blend FROM staged
),
kept_text AS (
    SELECT xor(mix64(ordinal::UBIGINT), text_hash) AS blend FROM digested_verdicts WHERE reason IS NULL
),
dropped AS (
    FROM digested_verdicts WHERE reason IS NOT NULL
)
SELECT
    (SELECT sum(mix64(blend)) FROM blended)::VARCHAR,
    (SELECT sum(mix64(blend)) FROM kept_text)::VARCHAR,
    (
        SELECT sum(md5_number_lower(concat_ws(':', ordinal, meta)))
        FROM digested_stage ANTI JOIN dropped USING (ordinal)
        WHERE meta IS NOT NULL AND ordinal <= getvariable('last_digested')
    )::VARCHAR,
    (
        SELECT sum(md5_number_lower(concat_ws(':', ordinal, reason, detail, duplicate_of_source, duplicate_of_ordinal)))
        FROM dropped
    )::VARCHAR,
    (
        SELECT sum(md5_number_lower(concat_ws(':', ordinal, benchmark, item, matches)))
        FROM digested_matches ANTI JOIN (FROM dropped WHERE reason = 'excluded') USING (ordinal)
    )::VARCHAR;
