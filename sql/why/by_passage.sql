-- The judged rows among `holders`, which hold most of a passage.
CREATE OR REPLACE TEMP TABLE found AS
SELECT rank, source, ordinal, overlap FROM internal.verdicts JOIN holders USING (source, ordinal);
