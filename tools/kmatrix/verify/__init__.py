"""Run the checks in an image or in a local Python, and store their records."""
