"""Turn a source spec into a verified tree of files. All fetching happens here, on the host."""

from kmatrix.sources.fetcher import Fetcher, Tree, source_key

__all__ = ["Fetcher", "Tree", "source_key"]
