"""Move a pin to a candidate that has been checked. Start at `run.bump`."""
