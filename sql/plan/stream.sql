-- The stream before anything has joined it.
CREATE VIEW stream AS
SELECT NULL::INTEGER AS pool, NULL::INTEGER AS n_tokens, NULL::BIGINT AS slot WHERE false;
