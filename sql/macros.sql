-- Stirs a 64-bit number. hash() changes between DuckDB's releases, and md5 for every row would be a
-- third of the plan's time. Each half times a 32-bit prime cannot overflow.
CREATE MACRO IF NOT EXISTS mix_round(x) AS
xor((x >> 32) * 2654435761::UBIGINT, (x & 4294967295::UBIGINT) * 4246822519::UBIGINT);

-- A macro is expanded in place, so each mix64 within another takes four times as long to plan. Use a step for each.
CREATE MACRO IF NOT EXISTS mix64(x) AS mix_round(mix_round(x));
