"""Live progress on standard error: a row a cell on a terminal, a line a step elsewhere."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from kmatrix.console.text import duration, plain

_HEARTBEAT = 60


@dataclass
class _Row:
    step: str
    line: str = ""
    since: float = field(default_factory=time.monotonic)


class Progress:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._rows: dict[str, _Row] = {}
        self._started = time.monotonic()

    def step(self, name: str, text: str) -> None:
        self._rows[name] = _Row(text)
        if not self._console.is_terminal:
            self._say(name, text)

    def line(self, name: str, text: str) -> None:
        if text.strip() and (row := self._rows.get(name)):
            row.line = text

    def done(self, name: str, outcome: str = "") -> None:
        if self._rows.pop(name, None) and outcome:
            self._say(name, outcome)

    def beat(self) -> None:
        """So that a CI log shows that long steps are alive."""
        for name, row in list(self._rows.items()):
            if (spent := time.monotonic() - row.since) >= _HEARTBEAT:
                self._say(name, f"still {row.step} ({duration(spent)})")

    def _say(self, name: str, text: str) -> None:
        line = f"[{duration(time.monotonic() - self._started):>6}] {name}: {text}"
        self._console.print(Text(plain(line)), soft_wrap=True)

    def __rich__(self) -> Group:
        lines = []
        for name, row in list(self._rows.items()):
            spent = duration(time.monotonic() - row.since)
            lines.append(Text.assemble((name, "bold"), f"  {plain(row.step)}  ", (spent, "cyan")))
            lines.append(Text(f"  {plain(row.line)}", "dim"))
        for line in lines:
            line.no_wrap, line.overflow = True, "ellipsis"
        return Group(*lines)


@contextmanager
def watching() -> Iterator[Progress]:
    console = Console(file=sys.stderr, highlight=False)
    progress = Progress(console)
    if console.is_terminal:
        with Live(progress, console=console, transient=True, redirect_stdout=False):
            yield progress
        return
    finished = threading.Event()

    def beat() -> None:
        while not finished.wait(_HEARTBEAT):
            progress.beat()

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield progress
    finally:
        finished.set()
