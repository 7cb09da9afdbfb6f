"""Run one search: test both ends, and then the versions between them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from kmatrix.bisect.journal import Journal, StepResult
from kmatrix.bisect.ranges import VersionRange, short
from kmatrix.bisect.search import State, search
from kmatrix.contract.cache import code_version, content_key
from kmatrix.errors import InputError
from kmatrix.host.log import ProgressReporter
from kmatrix.store import digest

_TASK = "bisect"  # the name under which progress is shown


class NothingToFind(InputError):
    """There is nothing to search for: the bad end has no new failure, or an end is untestable."""


@dataclass(frozen=True)
class TrackedFailures:
    """The failures that the bad end has and the good end lacks."""

    failures: tuple[str, ...]
    key: Any  # JSON for all else that decides a result; a search resumes only if this is equal
    files: Sequence[str] = ()  # a commit that edits one of these library files is a suspect


class VersionTest(Protocol):
    """A way to tell good versions from bad ones."""

    def test_ends(self) -> TrackedFailures:
        """Test both ends and return what to look for, or raise NothingToFind."""

    def test(self, point: str) -> StepResult:
        """Look for the tracked failures, and no others. A fault of the machine is raised."""


@dataclass(frozen=True)
class BisectResult:
    """Where a search ended, and which versions it tested on the way."""

    versions: VersionRange
    good: str  # the newest point that is known to be good
    candidates: tuple[str, ...]  # for the first bad point, oldest first; only the last is testable
    failures: tuple[str, ...]  # those of the last candidate
    later_failures: tuple[str, ...]  # those that the bad end has too, and the last candidate lacks
    tested: dict[str, StepResult]
    resumed: int  # how many of `tested` came from an earlier, interrupted run

    @property
    def before_the_fork(self) -> bool:
        """Return whether the failure may be older than the commit where the two ends part.

        No commit of the range can be blamed then.
        """
        return self.candidates[0] == self.versions.fork

    @property
    def first_bad(self) -> str | None:
        """Return the first bad point, or None if the search could not narrow it down to one."""
        if len(self.candidates) > 1 or self.before_the_fork:
            return None
        return self.candidates[0]

    @property
    def steps(self) -> int:
        """Return how many versions this run tested, including the two ends."""
        return len(self.tested) - self.resumed

    def to_json(self) -> dict[str, Any]:
        """Return the document that `kmatrix bisect --json` prints."""
        return {
            "first_bad": self.first_bad,
            "candidates": list(self.candidates),
            "steps": self.steps,
            "resumed": self.resumed,
            "newest_good": self.good,
            "failures": list(self.failures),
            "tested": [
                {"commit": point, "state": result.state, "reasons": list(result.reasons)}
                for point, result in self.tested.items()
            ],
        }


def _code_version() -> list[str]:
    """Return hashes of the code and the Python that decide a step, for the journal's key."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    return [code_version(), content_key(b"".join(file.read_bytes() for file in files))]


def bisect(versions: VersionRange, tester: VersionTest, progress: ProgressReporter) -> BisectResult:
    """Find the first of `versions` that has a failure which the good end lacks.

    Each result goes into a journal, so the same search resumes after an interruption.
    """
    points, good_end, bad_end = versions.points, versions.good_end, versions.bad_end
    progress.step(_TASK, f"testing both ends, {short(good_end)} and {short(bad_end)}")
    tracked = tester.test_ends()
    tested = {good_end: StepResult("good"), bad_end: StepResult("bad", tracked.failures)}
    journal = Journal(versions.store, digest([good_end, bad_end, tracked.key, _code_version()]))
    tested_earlier = set(journal.results)

    def state_at(position: int) -> State:
        point = points[position]
        if point not in journal.results:
            progress.step(_TASK, f"testing {short(point)}")
            journal.add(point, tester.test(point))
        result = tested[point] = journal.results[point]
        outcome = f"{short(point)} is {result.state}"
        if result.state == "unknown":
            outcome += f": {result.reasons[0].splitlines()[0]}"
        progress.done(_TASK, outcome)
        return result.state

    touching = set(versions.touching(tracked.files))
    suspects = [position for position, point in enumerate(points) if point in touching]
    good, bad = search(len(points), state_at, suspects)
    progress.done(_TASK)
    journal.remove()

    failures = tested[points[bad]].reasons
    later_failures: tuple[str, ...] = ()
    # One failure may be worded differently in two versions, so count before comparing words.
    if len(failures) < len(tracked.failures):
        later_failures = tuple(failure for failure in tracked.failures if failure not in failures)
    return BisectResult(
        versions=versions,
        good=points[good],
        candidates=tuple(points[good + 1 : bad + 1]),
        failures=failures,
        later_failures=later_failures,
        tested=tested,
        resumed=len(tested_earlier.intersection(tested)),
    )
