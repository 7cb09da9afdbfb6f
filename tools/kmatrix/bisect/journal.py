"""What an unfinished search has found, so that the same search goes on where it stopped."""

from dataclasses import dataclass
from typing import get_args

from kmatrix.bisect.search import State
from kmatrix.store import Store

FORMAT = 1


@dataclass(frozen=True)
class StepResult:
    state: State
    reasons: tuple[str, ...] = ()  # how it fails, or why it cannot be tested


class Journal:
    def __init__(self, store: Store, key: str) -> None:
        self._store, self._place = store, ("bisects", f"{key[:24]}.json")
        self.seen = _read(store.read_json(*self._place))

    def add(self, point: str, sighting: StepResult) -> None:
        self.seen[point] = sighting
        seen = {at: {"state": s.state, "reasons": s.reasons} for at, s in self.seen.items()}
        self._store.write_json(*self._place, value={"format": FORMAT, "seen": seen})

    def close(self) -> None:
        self._store.path(*self._place).unlink(missing_ok=True)


def _read(value: object) -> dict[str, StepResult]:
    """What this release cannot read is tested again."""
    if not isinstance(value, dict) or value.get("format") != FORMAT:
        return {}
    try:
        return {
            point: StepResult(each["state"], tuple(map(str, each["reasons"])))
            for point, each in value["seen"].items()
            if each["state"] in get_args(State)
        }
    except (AttributeError, KeyError, TypeError):
        return {}
