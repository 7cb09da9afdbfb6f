"""Format results for people and for programs.

`cells`, `findings` and `comparison` format what `build`, `check` and `compare` found. The rest is
`kmatrix report`: `collect` gathers the results, `grid` lays them out, and `write` saves them.
"""
