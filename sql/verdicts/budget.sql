-- Where the source meets its budget, and the tokens that it keeps up to there.
CREATE OR REPLACE VIEW survivor AS
SELECT source, ordinal, hash, key, n_tokens FROM staged ANTI JOIN outcome USING (ordinal) WHERE gate IS NULL;

-- Reading stops with the document that reaches the budget. No verdict depends on a later row, so it
-- is enough to leave the later rows out afterwards.
SET VARIABLE last_ordinal = (
    WITH running AS (
        SELECT ordinal, sum(n_tokens) OVER (ORDER BY ordinal ROWS UNBOUNDED PRECEDING) AS tokens
        FROM survivor
        WHERE $budget::BIGINT IS NOT NULL
    )
    SELECT coalesce(min(ordinal), 9223372036854775807) FROM running WHERE tokens >= $budget::BIGINT
);

CREATE OR REPLACE VIEW own_kept AS
FROM survivor WHERE ordinal <= getvariable('last_ordinal');

SELECT coalesce(sum(n_tokens), 0), getvariable('last_ordinal') FROM own_kept;
