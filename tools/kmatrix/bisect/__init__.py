"""Find the first version of a library that has a failure. Start reading at `run.bisect`."""
