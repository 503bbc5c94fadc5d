-- The dropped rows of which a publication shows nothing but their identity, reason and sizes: those that are barred, and
-- those whose 200 characters could give barred text away. `suspect` holds the gated rows that a scan has caught, and
-- those that a list covers.
CREATE OR REPLACE TABLE barred AS
SELECT source, ordinal, hash, key FROM internal.verdicts WHERE reason IN ('filtered', 'rejected', 'excluded', 'contaminated', 'masked');

CREATE OR REPLACE MACRO opening(text) AS
md5_number_lower(nullif(left(regexp_replace(lower(left(text, 200)), '[^\pL\pN]+', '', 'g'), 48), ''));


CREATE OR REPLACE TABLE withheld AS
WITH dropped_row AS (
    FROM internal.verdicts WHERE reason IS NOT NULL
),
-- The text is read only if something is barred.
begun AS MATERIALIZED (
    SELECT source, ordinal, opening(text) AS opening
    FROM internal.stage_files SEMI JOIN dropped_row USING (source, ordinal)
    WHERE EXISTS (FROM barred)
)
SELECT source, ordinal FROM barred
UNION
SELECT source, ordinal FROM suspect SEMI JOIN dropped_row USING (source, ordinal)
UNION
SELECT source, ordinal FROM dropped_row SEMI JOIN barred USING (hash)
UNION
SELECT source, ordinal FROM dropped_row SEMI JOIN barred USING (key)
UNION
SELECT dropped_row.source, dropped_row.ordinal
FROM dropped_row
SEMI JOIN barred ON barred.source = duplicate_of_source AND barred.ordinal = duplicate_of_ordinal
UNION
SELECT source, ordinal FROM begun SEMI JOIN (FROM begun SEMI JOIN barred USING (source, ordinal)) USING (opening);

