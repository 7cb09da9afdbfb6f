"""Helpers that tests of several packages share, and the suite's two pytest plugins."""
