"""Takedowns: the rows that a list names, their twins, and the tombstones that keep them out of a lake."""
