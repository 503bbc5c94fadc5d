"""Stage: read each source once, gate and tokenise its rows, and store them as Parquet."""
