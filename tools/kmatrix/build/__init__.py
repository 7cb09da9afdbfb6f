"""Resolve the lock, build and verify cells, and reuse published work."""
