"""`pack`: nested records to flat arrays and offsets, in `.npz` shards."""
