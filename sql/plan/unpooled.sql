-- The trainable documents that no pool has taken, and their tokens.
SELECT trainable.documents - pooled.documents, trainable.tokens - pooled.tokens
FROM (SELECT count(*) AS documents, coalesce(sum(n_tokens), 0) AS tokens FROM kept_row WHERE NOT held_out) AS trainable,
    (SELECT count(*) AS documents, coalesce(sum(n_tokens), 0) AS tokens FROM member) AS pooled;
