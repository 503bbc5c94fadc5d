"""`verify`: read every byte of an export, a lake or an npz dataset, and report every fault."""
