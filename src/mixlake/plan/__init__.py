"""The plan: which kept document goes where, in which shard."""
