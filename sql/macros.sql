-- Stirs a 64-bit number. hash() changes between DuckDB's releases, and md5 for every row would be a
-- third of the plan's time. Each half times a 32-bit prime cannot overflow.
CREATE MACRO IF NOT EXISTS fold(x) AS
xor((x >> 32) * 2654435761::UBIGINT, (x & 4294967295::UBIGINT) * 4246822519::UBIGINT);

-- A macro is expanded in place, so each stir within another takes four times as long to plan. Use a step for each.
CREATE MACRO IF NOT EXISTS stir(x) AS fold(fold(x));
