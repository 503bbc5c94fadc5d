-- Documents join pools. `offer` has those that are in none yet, each with the first pool that would take it.
INSERT INTO member
SELECT rank, source, ordinal, hash, text_hash, n_tokens, entry, value, repeat FROM offer;
