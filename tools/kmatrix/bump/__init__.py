"""Check a new version of a pin, and move the pin to it. Start reading at `run.bump`."""
