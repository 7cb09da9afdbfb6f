"""Start the probe in a container or a local Python, and read its output."""
