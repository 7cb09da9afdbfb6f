"""Store the results of an unfinished search, so that the same search can resume."""

from dataclasses import dataclass
from typing import get_args

from kmatrix.bisect.search import State
from kmatrix.store import Store

FORMAT = 1


@dataclass(frozen=True)
class StepResult:
    """The result of testing one version."""

    state: State
    reasons: tuple[str, ...] = ()  # how it fails, or why it cannot be tested


class Journal:
    """The results of one search by point, kept in the store under the search's `key`."""

    def __init__(self, store: Store, key: str) -> None:
        self._store = store
        self._path = ("bisects", f"{key[:24]}.json")
        self.results = _parse(store.read_json(*self._path))

    def add(self, point: str, result: StepResult) -> None:
        """Record a result, and write the journal at once."""
        self.results[point] = result
        seen = {
            tested: {"state": step.state, "reasons": step.reasons}
            for tested, step in self.results.items()
        }
        self._store.write_json(*self._path, value={"format": FORMAT, "seen": seen})

    def remove(self) -> None:
        """Delete the journal of a search that has finished."""
        self._store.path(*self._path).unlink(missing_ok=True)


def _parse(stored: object) -> dict[str, StepResult]:
    """Return the results in a stored journal. Unreadable ones are dropped, to be tested again."""
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        return {}
    try:
        return {
            point: StepResult(step["state"], tuple(map(str, step["reasons"])))
            for point, step in stored["seen"].items()
            if step["state"] in get_args(State)
        }
    except (AttributeError, KeyError, TypeError):
        return {}
