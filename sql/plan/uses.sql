-- Add what an earlier run trained on, a document that it had begun included.
INSERT INTO earlier_use
SELECT hash, piece
FROM earlier.internal.plan_files
JOIN earlier.internal.loop_verdicts_files USING (source, ordinal)
JOIN (
    SELECT shard, sum(sum(n_tokens)) OVER (ORDER BY shard) - sum(n_tokens) AS first_token
    FROM earlier.internal.plan_files
    WHERE split = 'train'
    GROUP BY shard
) USING (shard)
WHERE split = 'train' AND (first_token + token_offset < $tokens::BIGINT OR $tokens::BIGINT IS NULL);

SELECT sum(train_tokens) FROM earlier.mix;
