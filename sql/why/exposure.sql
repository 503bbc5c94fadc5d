-- How often the rows of `found` train, and from which token on. Of those in `partly_trained`, only `holding_pieces` count.
WITH train AS (
    SELECT source, ordinal, coalesce(piece, 0) AS piece, place, n_tokens FROM internal.plan_files WHERE split = 'train'
),
placed AS MATERIALIZED (
    FROM train SEMI JOIN found USING (source, ordinal) ANTI JOIN partly_trained USING (source, ordinal)
    UNION ALL
    FROM train SEMI JOIN holding_pieces USING (source, ordinal, piece)
),
first AS (
    SELECT min(place) AS place FROM placed
)
SELECT
    (SELECT count(DISTINCT (source, ordinal)) FROM placed) AS documents,
    (SELECT count(*) FROM placed) AS times,
    sum(n_tokens * (train.place < first.place)::INTEGER)::BIGINT AS first_token,
    coalesce(sum(n_tokens), 0)::BIGINT AS train_tokens
FROM train, first;
