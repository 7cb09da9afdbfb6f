"""Benchmarks that hold kmatrix to its speed targets. `./nox -s bench` runs them."""
