"""One search from start to end: both ends, then the versions between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from kmatrix.bisect.journal import Journal, StepResult
from kmatrix.bisect.ranges import VersionRange, short
from kmatrix.bisect.search import State, search
from kmatrix.errors import InputError
from kmatrix.host.log import ProgressReporter
from kmatrix.store import digest

NAME = "bisect"


class NothingToFind(InputError):
    """The ends are not as they were said to be."""


@dataclass(frozen=True)
class Tracked:
    """What the bad end has and the good end lacks."""

    failures: tuple[str, ...]
    key: Any  # all else that decides a verdict, as JSON
    files: Sequence[str] = ()  # of the library: a commit that edits one is a suspect


class Test(Protocol):
    def ends(self) -> Tracked:
        """Test both ends, or raise `NothingToFind`."""

    def at(self, point: str) -> StepResult:
        """Look for the tracked failures alone. A fault of the machine is raised."""


@dataclass(frozen=True)
class BisectResult:
    versions: VersionRange
    good: str  # the newest that is known to be good
    candidates: tuple[str, ...]  # oldest first; all but the last could not be tested
    failures: tuple[str, ...]  # of the last candidate
    others: tuple[str, ...]  # of the bad end, and not of the last candidate
    tested: dict[str, StepResult]
    resumed: int

    @property
    def before_the_fork(self) -> bool:
        """The failure may be older than the two ends' lines, so no commit here is to blame."""
        return self.candidates[0] == self.versions.fork

    @property
    def first_bad(self) -> str | None:
        return (
            self.candidates[0] if len(self.candidates) == 1 and not self.before_the_fork else None
        )

    @property
    def steps(self) -> int:
        return len(self.tested) - self.resumed

    def to_json(self) -> dict[str, Any]:
        return {
            "first_bad": self.first_bad,
            "candidates": list(self.candidates),
            "steps": self.steps,
            "resumed": self.resumed,
            "newest_good": self.good,
            "failures": list(self.failures),
            "tested": [
                {"commit": point, "state": each.state, "reasons": list(each.reasons)}
                for point, each in self.tested.items()
            ],
        }


def bisect(versions: VersionRange, test: Test, watcher: ProgressReporter) -> BisectResult:
    points = versions.points
    watcher.step(NAME, f"testing both ends, {short(points[0])} and {short(points[-1])}")
    tracked = test.ends()
    journal = Journal(versions.fetcher.store, digest([points[0], points[-1], tracked.key]))
    tested = {points[0]: StepResult("good"), points[-1]: StepResult("bad", tracked.failures)}
    remembered = set(journal.seen)

    def at(position: int) -> State:
        if (point := points[position]) not in journal.seen:
            watcher.step(NAME, f"testing {short(point)}")
            journal.add(point, test.at(point))
        tested[point] = sighting = journal.seen[point]
        why = f": {sighting.reasons[0].splitlines()[0]}" if sighting.state == "unknown" else ""
        watcher.done(NAME, f"{short(point)} is {sighting.state}{why}")
        return sighting.state

    suspects = set(versions.touching(tracked.files))
    good, bad = search(len(points), at, [n for n, each in enumerate(points) if each in suspects])
    watcher.done(NAME)
    journal.close()
    failures = tested[points[bad]].reasons
    others = tracked.failures if len(failures) < len(tracked.failures) else ()
    return BisectResult(
        versions,
        points[good],
        tuple(points[good + 1 : bad + 1]),
        failures,
        tuple(each for each in others if each not in failures),
        tested,
        len(remembered.intersection(tested)),
    )
