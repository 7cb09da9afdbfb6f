"""Cells as jobs of GitHub Actions: which need a job, and which runner takes each."""
