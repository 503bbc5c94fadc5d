-- The plan in the order of the stage, so that each stage file finds its documents in one range.
CREATE TABLE route AS
SELECT source, ordinal, place, n_tokens FROM internal.plan_files ORDER BY source, ordinal;
