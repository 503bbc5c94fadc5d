-- The rows with this hash or this key.
CREATE OR REPLACE TEMP TABLE found AS
SELECT rank, source, ordinal, NULL::DOUBLE AS overlap
FROM internal.verdicts
WHERE hash = $hash::UBIGINT OR key = $key::VARCHAR;
