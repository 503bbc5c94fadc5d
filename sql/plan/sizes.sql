SELECT coalesce(sum(n_tokens) FILTER (NOT held_out), 0), count(*) FILTER (held_out) FROM stream;
