"""Decide whether a kernel became slower, from interleaved rounds of timing on one GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

ROUNDS = 6  # for each side
# A short kernel settles in each process at one of two times, nearly 4% apart on an H100, and a few
# rounds may all show the same one. So a smaller change is not reported, however quiet they look.
_SMALLEST_CHANGE = 0.05


@dataclass(frozen=True)
class Timing:
    """The old and the new time of one kernel at one shape."""

    kernel: str
    shape: str
    old: float  # microseconds
    new: float
    noise: float | None  # relative; None: the two were not measured side by side

    @classmethod
    def of(cls, kernel: str, shape: str, old: Sequence[float], new: Sequence[float]) -> "Timing":
        """Summarize each side's rounds by their median, and take the noisier side's noise."""
        return cls(kernel, shape, median(old), median(new), max(_noise(old), _noise(new)))

    @property
    def change(self) -> float:
        """Return the relative change in time: 0.1 means a tenth slower."""
        return self.new / self.old - 1

    @property
    def call(self) -> Literal["slower", "faster", "same", "unknown"]:
        """Return the conclusion. A change counts only if it is over twice the noise."""
        if self.noise is None:
            return "unknown"
        if abs(self.change) <= max(_SMALLEST_CHANGE, 2 * self.noise):
            return "same"
        return "slower" if self.change > 0 else "faster"


def _noise(rounds: Sequence[float]) -> float:
    """Return the relative range, less its two ends so that one disturbed round hides nothing."""
    ordered = sorted(rounds)
    return (ordered[-2] - ordered[1]) / median(ordered)


def turns() -> list[int]:
    """Return which side runs in each round: 0 for the old one, and 1 for the new.

    The order is old, new, new, old, so that a GPU that warms up steadily favours neither.
    """
    return [0, 1, 1, 0] * (ROUNDS // 2)
