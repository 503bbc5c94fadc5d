"""Audit an export or a lake: read every byte, and report every fault."""
