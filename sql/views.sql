-- The public views, over the views of the lake's files in the schema `internal`.

-- Every judged row without its text and tokens. Rows read ahead of a budget are not among them.
CREATE OR REPLACE VIEW internal.verdicts AS
SELECT verdict.* REPLACE (
    CASE WHEN masked.ordinal IS NOT NULL THEN 'masked' ELSE verdict.reason END AS reason,
    CASE WHEN masked.ordinal IS NOT NULL THEN 'exclude-dir' ELSE verdict.detail END AS detail
)
FROM internal.loop_verdicts_files AS verdict
LEFT JOIN internal.masked_files AS masked USING (source, ordinal);

CREATE OR REPLACE VIEW internal.duplicates AS
SELECT duplicate_of_source AS source, duplicate_of_ordinal AS ordinal, count(*) AS duplicates
FROM internal.loop_verdicts_files
WHERE duplicate_of_source IS NOT NULL
GROUP BY ALL;

CREATE OR REPLACE VIEW documents AS
SELECT
    stage.source, stage.ordinal, stage.hash, stage.key, stage.split_hash, stage.tokens, stage.n_tokens, stage.text,
    stage.n_chars, stage.truncated, stage.file, stage.row, stage.score, stage.meta, stage.gate, stage.gate_detail,
    verdict.reason,
    verdict.detail,
    verdict.duplicate_of_source,
    verdict.duplicate_of_ordinal,
    CASE WHEN verdict.reason IS NULL THEN 1 + coalesce(copied.duplicates, 0) END AS copies,
    stage.edits /* attributes */
FROM internal.stage_files AS stage
JOIN internal.verdicts AS verdict USING (source, ordinal)
LEFT JOIN internal.duplicates AS copied USING (source, ordinal) /* their joins */;

CREATE OR REPLACE VIEW kept AS
FROM documents WHERE reason IS NULL;

CREATE OR REPLACE VIEW dropped AS
FROM documents WHERE reason IS NOT NULL;

CREATE OR REPLACE VIEW funnel AS
SELECT
    source,
    coalesce(verdict.reason, 'kept') AS reason,
    count(*) AS documents,
    coalesce(sum(n_chars), 0)::BIGINT AS chars,
    sum(n_tokens)::BIGINT AS tokens
FROM internal.verdicts AS verdict
GROUP BY rank, source, verdict.reason
ORDER BY rank, verdict.reason IS NOT NULL, count(*) DESC, verdict.reason;

CREATE OR REPLACE VIEW overlap AS
SELECT source, duplicate_of_source, reason, count(*) AS documents, sum(n_tokens)::BIGINT AS tokens
FROM internal.verdicts
WHERE duplicate_of_source IS NOT NULL
GROUP BY rank, source, duplicate_of_source, reason
ORDER BY rank, duplicate_of_source, reason;

CREATE OR REPLACE VIEW contamination AS
FROM internal.contamination_files
UNION ALL BY NAME SELECT NULL::DOUBLE AS overlap WHERE false;  -- the files of earlier releases lack it

CREATE OR REPLACE VIEW plan AS
SELECT * EXCLUDE (place) FROM internal.plan_files;

CREATE OR REPLACE VIEW mix AS
FROM internal.mix_files;

CREATE OR REPLACE VIEW pools AS
FROM internal.pools_files;

CREATE OR REPLACE VIEW benchmark_items AS
WITH matched AS (
    SELECT benchmark, item, count(*) AS documents FROM contamination GROUP BY ALL
)
SELECT benchmark, item, text, protected, coalesce(documents, 0) AS documents
FROM internal.item_files
LEFT JOIN matched USING (benchmark, item);
