"""Read the tar archives that the daemon streams."""

import io
import tarfile
from collections.abc import Iterable, Iterator
from typing import Any


def read_tar(chunks: Iterable[bytes]) -> tarfile.TarFile:
    """Open a stream of chunks as a tar archive, whose members must be read in order."""
    return tarfile.open(fileobj=io.BufferedReader(_ChunkFile(iter(chunks))), mode="r|")


class _ChunkFile(io.RawIOBase):
    """A readable file over an iterator of chunks."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")  # the unread part of the current chunk

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        return size
