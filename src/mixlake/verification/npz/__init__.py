"""What `verify` checks in each kind of npz shard."""
