-- The reason that drops the most rows, with its commonest detail.
SELECT reason, mode(detail ORDER BY detail), count(*) FROM internal.verdicts GROUP BY reason ORDER BY count(*) DESC, reason LIMIT 1;
