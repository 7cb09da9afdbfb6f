"""Reuse a case's result from another image, if all that the case read is the same in this one.

Two images of one library on one base differ only in their top layer. `layer` finds that layer's
files and hashes them, `opens` sees which of them a case opens, and `cases` keeps each result in the
host's store with that list.
"""
