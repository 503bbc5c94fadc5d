-- A plan of format 1 has one phase, a pool for each source and whole documents.
CREATE OR REPLACE VIEW internal.plan_files AS
SELECT *, NULL::VARCHAR AS phase, CASE WHEN split = 'train' THEN source END AS pool, 0 AS piece
FROM internal.older_plan_files;

CREATE OR REPLACE VIEW internal.pools_files AS
SELECT
    NULL::VARCHAR AS phase, source AS pool, round(train_tokens / nullif(epochs, 0))::BIGINT AS available_tokens,
    wanted_share, share, train_tokens, epochs
FROM internal.mix_files;
