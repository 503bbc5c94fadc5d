-- A digest of the validation split's documents, in whatever order and under whatever names.
SELECT sum(md5_number_lower(concat_ws(':', text_hash, piece, planned.n_tokens)))::VARCHAR
FROM plan AS planned JOIN internal.verdicts USING (source, ordinal)
WHERE split = 'val';
