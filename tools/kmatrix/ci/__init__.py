"""Turn cells into jobs for GitHub Actions: which cells need a job, and which runner takes each."""
