-- `stages` has the rows of some stage files, `inputs` the input files of each, and `entries` and `domains` the lists.
SET VARIABLE stride = $stride;

CREATE VIEW every_row AS
SELECT filename, source, ordinal, hash, unedited_hash, key, text_hash IS NULL AS is_erased FROM stages;

-- A row is known in a stage of any settings by its source, its input file and its number there.
CREATE MACRO as_input(subject) AS TABLE
SELECT own.*, file, digest, ordinal % getvariable('stride') AS row
FROM query_table(subject) AS own
JOIN inputs ON own.filename = inputs.filename AND ordinal // getvariable('stride') = file_index;

CREATE TABLE named AS SELECT * REPLACE (way || ':' || entry AS entry) FROM listed('every_row');

-- What was erased stays so for as long as its entry is listed.
CREATE TABLE erased AS
WITH in_force AS (
    SELECT list, 'hash:' || hash AS entry FROM entries
    UNION ALL
    SELECT list, 'key:' || key FROM entries
    UNION ALL
    SELECT list, 'domain:' || domain FROM domains
)
FROM erased_before SEMI JOIN (FROM in_force SEMI JOIN erased_before USING (list, entry)) USING (list, entry)
UNION
SELECT list, entry, source, file, digest, row FROM as_input('named');

CREATE VIEW candidate AS FROM every_row WHERE ordinal % getvariable('stride') IN (SELECT row FROM erased);
CREATE VIEW to_erase AS FROM as_input('candidate') SEMI JOIN erased USING (source, file, digest, row);
