SELECT source, ordinal, epoch, $offset - token_offset AS token
FROM plan
WHERE split = $split AND shard = $shard AND token_offset <= $offset AND $offset < token_offset + n_tokens;
