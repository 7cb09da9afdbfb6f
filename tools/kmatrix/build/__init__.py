"""Resolve the lock, build and verify cells, and reuse published work.

`orchestration.run_build` is where `kmatrix build` starts. It has `preflight` estimate the work,
and gives the cells to `run.BuildRun`. That asks `resolver` for each cell's exact inputs, `reuse`
for what is published already, and the `images` and `verify` packages for the rest.
"""
