"""Progress as a line for each step, with no library: the one-file probe has none."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from kmatrix.console.text import duration


@dataclass(frozen=True)
class Steps:
    say: Callable[[str], None]
    started: float = field(default_factory=time.monotonic)

    def step(self, name: str, text: str) -> None:
        self.say(f"[{duration(time.monotonic() - self.started):>6}] {name}: {text}")

    def line(self, name: str, text: str) -> None:
        """These are in the step's log."""

    def done(self, name: str, outcome: str = "") -> None:
        if outcome:
            self.step(name, outcome)
