-- Of the rows that were read: how many the list names, and how many more it excludes as their twins.
CREATE OR REPLACE TABLE named AS
SELECT source, ordinal, entry FROM listed SEMI JOIN internal.verdicts USING (source, ordinal);

SELECT
    (SELECT count(DISTINCT (source, ordinal)) FROM named),
    (
        SELECT count(*)
        FROM (FROM internal.verdicts WHERE reason = 'excluded' AND detail = $list)
        ANTI JOIN named USING (source, ordinal)
    );
