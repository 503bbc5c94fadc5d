-- The kept documents whose key is that of an earlier kept one.
SELECT count(key) - count(DISTINCT key) FROM own_kept SEMI JOIN repeated_key ON key_fingerprint(source, key) = fingerprint;
