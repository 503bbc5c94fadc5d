-- For each file: what the plan gives it, and how many of its documents differ from their planned rows.
WITH due AS (
    SELECT planned.*, staged.tokens, staged.loss, staged.text, staged.others
    FROM planned
    LEFT JOIN read_parquet($staged) AS staged USING (source, ordinal, piece)
),
-- What a format does not store is null in `found`, and is not compared.
paired AS (
    SELECT
        split, shard, position, due.source, due.ordinal, due.n_tokens,
        due.position IS NULL
        OR found.position IS NULL
        OR (found.tokens IS NOT NULL AND found.tokens IS DISTINCT FROM due.tokens)
        OR (found.loss IS NOT NULL AND found.loss IS DISTINCT FROM due.loss)
        OR (found.text IS NOT NULL AND found.text IS DISTINCT FROM due.text)
        OR (found.others IS NOT NULL AND found.others IS DISTINCT FROM due.others)
        OR coalesce(found.source != due.source OR found.ordinal != due.ordinal, false) AS differs
    FROM due
    FULL JOIN read_parquet($exported) AS found USING (split, shard, position)
)
SELECT
    split,
    shard,
    count(ordinal),
    coalesce(sum(n_tokens), 0),
    coalesce(list_sort(list(DISTINCT source) FILTER (source IS NOT NULL)), []),
    count(*) FILTER (differs),
    min(position) FILTER (differs),
    arg_min(source || ':' || ordinal, position) FILTER (differs)
FROM paired
GROUP BY split, shard
ORDER BY split, shard;
