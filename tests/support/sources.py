"""Open a source by its spec, for tests and benchmarks that only read its files."""

from kmatrix.matrix.source import Source
from kmatrix.sources import Fetcher, Tree
from kmatrix.store import Store


def open_source(spec: str, store: Store) -> Tree:
    """Return the tree of a spec such as `vllm==0.9.2`, fetching it if the store lacks it."""
    return Fetcher(store).open(Source.parse(spec))
