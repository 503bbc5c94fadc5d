"""What every step runs on: durable files, locks, progress, workers and DuckDB."""
