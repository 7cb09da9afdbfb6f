"""Upload images and records to a registry, or export them as files."""
