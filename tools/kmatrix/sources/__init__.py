"""Turn a source spec into a verified tree of files. All fetching happens here, on the host."""

from kmatrix.matrix.source import Source
from kmatrix.sources.fetcher import Fetcher, Tree, source_key
from kmatrix.store import Store

__all__ = ["Fetcher", "Tree", "open_source", "source_key"]


def open_source(text: str, store: Store, *, packages_only: bool = False) -> Tree:
    """Return the tree that a command line's SOURCE names, to read rather than to build."""
    return Fetcher(store, packages_only).open(Source.parse(text))
