-- What the run in the database `other` trained on, a document that it had begun included.
CREATE OR REPLACE TABLE earlier_unit AS
SELECT source, ordinal, hash, piece
FROM other.internal.plan_files
JOIN other.internal.loop_verdicts_files USING (source, ordinal)
JOIN (
    SELECT shard, sum(sum(n_tokens)) OVER (ORDER BY shard) - sum(n_tokens) AS first_token
    FROM other.internal.plan_files
    WHERE split = 'train'
    GROUP BY shard
) USING (shard)
WHERE split = 'train' AND (first_token + token_offset < $tokens::BIGINT OR $tokens::BIGINT IS NULL);

INSERT INTO earlier_use SELECT hash, piece FROM earlier_unit;

SELECT sum(train_tokens) FROM other.mix;
