"""Carry a cell's caches from one machine to the next, through the repository.

docs/explanation/shared-caches.md says what they hold, and who may write them.
"""
