"""Attributes: what is worked out from the stage, once for each stage file. Each kind is one file."""
