"""The checks that need no GPU, one to a module. `probe.supervisor` lists them.

A function that takes a `Runner` runs in the supervisor, and starts cases. A function that takes a
`Context` is such a case: it runs in a child process, and may import the library.
"""
