-- The rows of one source that the exclusion lists bar. It is run only for a recipe that has a list.
SET VARIABLE erasing = $erasing::VARCHAR[];

CREATE OR REPLACE VIEW own_rows AS SELECT ordinal, hash, unedited_hash, key FROM staged;

CREATE OR REPLACE TABLE named AS SELECT ordinal, hash, list, way FROM listed('own_rows');

-- Listing a row by its key must not hand its place to a later copy of its text, even if a gate drops the row
-- itself. A domain bars its own pages alone, which may be copies of good ones, unless it is to be erased.
CREATE OR REPLACE VIEW dropped_before AS
SELECT hash, NULL::UBIGINT AS unedited_hash, key FROM earlier_verdicts WHERE reason IS NOT NULL;

CREATE OR REPLACE MACRO bars_copies(way, list) AS
way = 'key' OR (way = 'domain' AND list_contains(getvariable('erasing'), list));

-- The listed texts of which no readable copy is left. An erased copy can be neither scored nor compared again,
-- so from then on the list excludes it.
CREATE OR REPLACE VIEW erased_rows AS
SELECT hash, unedited_hash, key FROM whole_stage WHERE len(getvariable('erasing')) > 0 AND text_hash IS NULL;

CREATE TABLE IF NOT EXISTS erased_text AS
WITH named_text AS (
    SELECT DISTINCT hash, list FROM listed('erased_rows') WHERE list_contains(getvariable('erasing'), list)
),
readable AS (
    SELECT hash FROM whole_stage SEMI JOIN named_text USING (hash) WHERE gate IS NULL AND text_hash IS NOT NULL
)
FROM named_text ANTI JOIN readable USING (hash);

CREATE OR REPLACE TABLE barred AS
WITH barred_text AS (
    SELECT hash, list, min(after) AS after
    FROM (
        SELECT hash, list, ordinal AS after FROM named WHERE bars_copies(way, list)
        UNION ALL
        SELECT hash, list, 0 FROM listed('dropped_before') WHERE bars_copies(way, list)
    )
    GROUP BY ALL
)
SELECT ordinal, list FROM named
UNION ALL
SELECT ordinal, list FROM staged JOIN barred_text USING (hash) WHERE ordinal > after
UNION ALL
SELECT ordinal, list FROM staged JOIN erased_text USING (hash);
