"""What a lake holds: immutable tables, the snapshots that list them, and the mixes that name snapshots."""
