"""Keep a log of the library's files that were needed and could not be read."""

from collections.abc import Iterator
from contextlib import contextmanager

from kmatrix.contract.model import Unresolved


class UnreadLog:
    """Files are read on demand, deep inside lookups. This lets a pass ask what its lookups met."""

    def __init__(self) -> None:
        self.entries: list[Unresolved] = []
        self._taken = 0

    def add(self, file: str, line: int, reason: str) -> None:
        """Note that a file, or the definition on one of its lines, could not be read."""
        self.entries.append(Unresolved(file, line, "", reason))

    def take(self) -> list[Unresolved]:
        """Return the entries that were added since the last call."""
        fresh = self.entries[self._taken :]
        self._taken = len(self.entries)
        return fresh

    @contextmanager
    def ignoring(self) -> Iterator[None]:
        """Drop the entries that a block adds, for lookups on which no verdict depends."""
        count = len(self.entries)
        yield
        del self.entries[count:]
