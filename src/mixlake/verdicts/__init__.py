"""Verdicts: which staged rows are kept, and the reason for each that is not."""
