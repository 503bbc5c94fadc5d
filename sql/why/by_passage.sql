CREATE OR REPLACE TEMP TABLE found AS
SELECT rank, source, ordinal, overlap FROM internal.verdicts JOIN holders USING (source, ordinal);
