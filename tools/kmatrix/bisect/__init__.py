"""Find the first version of a library that has a failure. `run.bisect` takes a trail and a test."""
