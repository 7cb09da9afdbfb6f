"""Print progress without rich, which the one-file zip does not have."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from kmatrix.console.text import duration


@dataclass(frozen=True)
class Steps:
    """A `ProgressReporter` that passes one line for each step to `say`."""

    say: Callable[[str], None]
    started: float = field(default_factory=time.monotonic)

    def step(self, name: str, text: str) -> None:
        """Print that a step has started, after the time since the run began."""
        self.say(f"[{duration(time.monotonic() - self.started):>6}] {name}: {text}")

    def line(self, name: str, text: str) -> None:
        """Ignore a step's output, which its log file has."""

    def done(self, name: str, outcome: str = "") -> None:
        """Print the outcome, if there is one."""
        if outcome:
            self.step(name, outcome)
