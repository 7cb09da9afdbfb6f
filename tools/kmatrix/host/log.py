"""One cell's running commentary: all of it into files, and the latest of it to whoever watches."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TextIO

from kmatrix.errors import writing
from kmatrix.matrix.source import without_credentials


class ProgressReporter(Protocol):
    def step(self, name: str, text: str) -> None:
        """`name` starts on something new."""

    def line(self, name: str, text: str) -> None:
        """A line of output from its current step."""

    def done(self, name: str, outcome: str = "") -> None:
        """`name` has nothing more to do."""


@dataclass(frozen=True)
class Log:
    path: Path
    file: TextIO
    name: str
    watcher: ProgressReporter

    def write(self, line: str) -> None:
        line = without_credentials(line)
        with writing(self.path):
            self.file.write(line + "\n")
        self.watcher.line(self.name, line)


@dataclass(frozen=True)
class Activity:
    name: str
    watcher: ProgressReporter

    def step(self, text: str) -> None:
        self.watcher.step(self.name, text)

    @contextmanager
    def logged(self, text: str, path: Path) -> Iterator[Log]:
        self.step(text)
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("w", encoding="utf-8", errors="replace", buffering=1)
        try:
            yield Log(path, file, self.name, self.watcher)
        finally:
            with writing(path):
                file.close()
