"""Test a version by the contract check: no build, and no daemon."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kmatrix.bisect.journal import StepResult
from kmatrix.bisect.ranges import VersionRange, short
from kmatrix.bisect.run import NothingToFind, Tracked
from kmatrix.contract import Finding, Folder
from kmatrix.contract.series import Reading, Series
from kmatrix.errors import BuildError, InputError
from kmatrix.sources.snapshot import CommitSnapshot

# With this many more names missing, or a quarter of those in use, a commit is a wreck: it would
# lack the tracked name whatever became of that.
_WRECKED = 5

_Files = Callable[[str], Path | CommitSnapshot]


@dataclass(frozen=True)
class EngineUnderTest:
    """An engine, and which of its findings count."""

    folder: Folder
    counts: Callable[[Finding], bool]
    library_package: str | None = None
    engine_package: str | None = None


def line_of(finding: Finding) -> str:
    return f"{finding.file}:{finding.line}: {finding.kind} {finding.message}"


class EngineTest:
    def __init__(self, versions: VersionRange, subject: EngineUnderTest, scratch: Path) -> None:
        self._versions, self._subject, self._scratch = versions, subject, scratch
        self._lacks_submodules = False
        self._tracked: list[Finding] = []
        self._at_the_end: list[Finding] = []

    def ends(self) -> Tracked:
        versions, scratch = self._versions, self._scratch
        checkouts = versions.checkout(scratch / "good"), versions.checkout(scratch / "moving")
        bad = self._read_ends(*((versions.snapshots,) * 2 if versions.snapshots else checkouts))
        if any(map(bad.sought_in_cpp, self._tracked)) and self._lacks_submodules:
            bad = self._read_ends(*checkouts)
        self._series.save()
        if not self._tracked:
            raise self._nothing_new(bad)
        earlier = self._series.earlier
        in_doubt = all([earlier.doubt(finding) for finding in self._tracked])  # noqa: C419
        if in_doubt and (
            unread := [v for k, v in earlier.unparsed.items() if k not in bad.unparsed]
        ):
            raise self._untestable("good", unread[0])
        files = {file for each in self._tracked for file in earlier.files_of(each)}
        files |= {file for each in self._tracked for file in bad.files_of(each)}
        files |= {each.library.file for each in self._tracked if each.library}
        failures = tuple(map(line_of, self._tracked))
        key = [self._series.key, failures, self._versions.changes]
        return Tracked(failures, key, sorted(files))

    def _read_ends(self, fixed: _Files, moving: _Files) -> Reading:
        versions, subject, self._files = self._versions, self._subject, moving
        try:
            earlier = fixed(versions.points[0])
        except BuildError as error:
            raise self._untestable("good", error.message) from error
        names = {"library_name": subject.library_package, "engine_name": subject.engine_package}
        try:
            self._series = Series(subject.folder, earlier, versions.fetcher.store, **names)
        except InputError as error:
            message = f"at {short(versions.points[0])}: {error.message}"
            raise NothingToFind(message, hint=error.hint) from error
        if isinstance(bad := self._read(versions.points[-1]), str):
            raise self._untestable("bad", bad)
        self._at_the_end = bad.failures
        self._tracked = list(filter(subject.counts, bad.failures))
        return bad

    def _read(self, point: str, *, inside: bool = True) -> Reading | str:
        """Or why it cannot be read."""
        try:
            files = self._files(point)
            self._lacks_submodules = isinstance(files, CommitSnapshot) and files.has_submodules
            return self._series.read(files, inside=inside)
        except (BuildError, InputError) as error:
            return error.message

    def at(self, point: str) -> StepResult:
        inside = any(each.kind == "broken-library" for each in self._tracked)
        if isinstance(reading := self._read(point, inside=inside), str):
            return StepResult("unknown", (reading,))
        shown = [f for f in reading.failures if any(_is_same(f, each) for each in self._tracked)]
        if shown and all(f.kind.startswith("missing") for f in shown) and self._is_wreck(reading):
            return StepResult("unknown", ("much that the engine uses is missing",))
        if shown:
            return StepResult("bad", tuple(map(line_of, shown)))
        for finding in self._tracked:
            if (doubt := reading.doubt(finding)) not in ("", self._series.earlier.doubt(finding)):
                return StepResult("unknown", (doubt,))
        return StepResult("good")

    def _is_wreck(self, reading: Reading) -> bool:
        missing = {each.symbol for each in reading.failures if each.kind.startswith("missing")}
        strays = missing - {each.symbol for each in self._at_the_end}
        return len(strays) >= max(_WRECKED, self._series.uses // 4)

    def _untestable(self, end: str, reason: str) -> NothingToFind:
        point = short(self._versions.points[0 if end == "good" else -1])
        message = f"the {end} end, {point}, cannot be tested: {reason}"
        return NothingToFind(message, hint="choose a commit near it")

    def _nothing_new(self, bad: Reading) -> NothingToFind:
        series, (good, *_, last) = self._series, map(short, self._versions.points)
        if unread := [v for k, v in bad.unparsed.items() if k not in series.earlier.unparsed]:
            return self._untestable("bad", unread[0])
        if not series.uses:
            return NothingToFind(f"{series.engine} does not use {series.library}")
        if bad.failures:
            hint = f"choose from: {', '.join(sorted({each.symbol for each in bad.failures}))}"
            return NothingToFind(f"no new failure of {last} is the one asked for", hint=hint)
        old = [each for each in series.earlier.everything if each.fails]
        hint = f"{good} already has {line_of(old[0])}; try an older --good" if old else ""
        return NothingToFind(
            f"{last} breaks nothing in {series.engine} that {good} does not", hint=hint
        )


def _is_same(found: Finding, tracked: Finding) -> bool:
    """A fault inside the library is the same by whichever line of the engine it is reached."""
    if (found.kind, found.symbol) != (tracked.kind, tracked.symbol):
        return False
    if found.kind != "broken-library" and (found.file, found.line) != (tracked.file, tracked.line):
        return False
    return not tracked.details or not set(found.details).isdisjoint(tracked.details)
