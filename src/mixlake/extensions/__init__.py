"""What users plug in: their SQL and functions, models and tokenizers."""
