"""Compiled loops over bytes and words. They decide nothing: rules, thresholds and Unicode tables stay in Python."""
