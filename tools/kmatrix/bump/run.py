"""`kmatrix bump`: choose a candidate, assess it, and then move the pin or find what broke."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from kmatrix import pins
from kmatrix.bisect.cell import CellTest
from kmatrix.bisect.ends import library_in
from kmatrix.bisect.engine import EngineTest
from kmatrix.bisect.patch import PatchTest
from kmatrix.bisect.ranges import Version, VersionRange
from kmatrix.bisect.run import BisectResult, Test, bisect
from kmatrix.bump import files
from kmatrix.bump.assess import Assessment, Assessor, Strictness
from kmatrix.bump.candidates import GitPin, ReleasePin
from kmatrix.bump.contracts import Contracts
from kmatrix.errors import InputError, KmatrixError, suggest
from kmatrix.host.log import ProgressReporter
from kmatrix.matrix.cells import Cell, Matrix, PinnedLibrary
from kmatrix.matrix.lock import LockKey
from kmatrix.matrix.source import without_credentials
from kmatrix.project.project import Project
from kmatrix.sources import Tree

_SEARCHES = 4  # each further one is for another failure, met at the last good commit


@dataclass(frozen=True)
class BumpRequest:
    library: str
    pin: str
    ref: str | None = None
    newest_tag: bool = False
    engine: str | None = None
    dry_run: bool = False
    take_good: bool = False
    search: bool = True
    strictness: Strictness = field(default_factory=Strictness)


@dataclass
class Outcome:
    request: BumpRequest
    old: Version
    candidate: Assessment
    notes: list[str]
    versions: VersionRange | None = None
    found: BisectResult | None = None
    good: Assessment | None = None  # the newest version before the candidate that did not fail
    moved_to: Version | None = None

    @property
    def word(self) -> Literal["moved", "holds", "current", "failed", "untested"]:
        if self.candidate.version is self.old:
            return "current"
        if not self.candidate.holds:
            return "failed" if self.candidate.failures else "untested"
        return "moved" if self.moved_to else "holds"

    @property
    def exit_status(self) -> int:
        return {"failed": 1, "untested": 3}.get(self.word, 0)

    @property
    def title(self) -> str:
        pin, new = f"{self.request.library}/{self.request.pin}", self.candidate.version.name
        if self.moved_to or self.word == "holds":
            return f"Bump {pin} to {(self.moved_to or self.candidate.version).name}"
        if self.word == "current":
            return f"{pin} is current at {new}"
        return f"{pin} {'cannot move to' if self.word == 'failed' else 'was not tested at'} {new}"

    @property
    def between(self) -> list[str]:
        """Return the versions that the candidate adds to the old pin, oldest first."""
        if not self.versions:
            return []
        return [point for point in self.versions.points[1:] if point != self.versions.fork]

    @property
    def all_notes(self) -> list[str]:
        return list(dict.fromkeys([*self.notes, *self.candidate.notes]))

    def to_json(self) -> dict[str, Any]:
        new, found = self.candidate, self.found
        ends = {"old": self.old, "candidate": new.version}
        return {
            "library": self.request.library,
            "pin": self.request.pin,
            "outcome": self.word,
            "moved": bool(self.moved_to),
            **{key: {"name": each.name, "commit": each.commit} for key, each in ends.items()},
            "commits": len(self.between) if self.versions and self.old.commit else None,
            "title": self.title,
            "failures": new.failures,
            "untested": new.untested or None,
            "notes": self.all_notes,
            "contract": [each.to_json() for each in new.contracts],
            "cells": [each.to_json() for each in new.cells],
            "first_bad": found.first_bad if found else None,
            "candidates": list(found.candidates) if found else [],
            "newest_good": self.good.version.point if self.good else None,
        }


def bump(project: Project, request: BumpRequest, watcher: ProgressReporter) -> Outcome:
    cells = _cells(project.matrix, request.library, request.pin)
    library = library_in(cells[0], f"{request.library}/{request.pin}")
    watcher.step(library.source_name, "looking for the candidate")
    pin = _pin(project, library)
    version, engines = _candidate(project, request, cells, pin)
    outcome = Outcome(request, pin.old, Assessment(version), pin.notes)
    if (version.source.spec, version.point) == (pin.old.source.spec, pin.old.point):
        outcome.candidate = Assessment(pin.old)
        watcher.done(library.source_name)
        return outcome
    if not request.dry_run:
        files.edited(project, library, version.source)  # so that a refusal comes before the builds
    contracts = Contracts(project, library, pin.old, watcher, pin.notes, engines)
    assessor = Assessor(library, cells, contracts, request.strictness)
    outcome.versions = _versions(pin, version)
    outcome.candidate = chosen = assessor.assess(version)
    if chosen.failures and request.search and outcome.versions:
        _search(outcome, pin, assessor)
        chosen = outcome.good if request.take_good and outcome.good else chosen
    if chosen.holds and not request.dry_run:
        files.move(project, library, cells, chosen.version)
        outcome.moved_to = chosen.version
    return outcome


def _cells(matrix: Matrix, library: str, pin: str) -> list[Cell]:
    libraries = matrix.file.libraries
    if library not in libraries:
        raise InputError(
            f"{matrix.path} has no library {library!r}", hint=suggest(library, libraries)
        )
    if pin not in libraries[library].pins:
        hint = suggest(pin, libraries[library].pins)
        raise InputError(f"{matrix.path}: {library} has no pin {pin!r}", hint=hint)
    if not (cells := [cell for cell in matrix.cells if cell.contains(f"{library}/{pin}")]):
        where = matrix.document.where("libraries", library, "pins", pin)
        raise InputError(f"{where}: {library}/{pin} has no cell to check a candidate in")
    return cells


def _pin(project: Project, library: PinnedLibrary) -> GitPin | ReleasePin:
    source, fetcher = library.source, project.fetcher
    if source.kind not in ("git", "pypi"):
        message = f"{source.where}: a `{source.kind}` pin has no upstream to move along"
        raise InputError(
            message, hint=f"`kmatrix build --pin {library.pin_name}=SOURCE` tries another"
        )
    entry = project.lock.get(LockKey.source(library.source_name, source)) or fetcher.resolve(source)
    kind = GitPin if source.kind == "git" else ReleasePin
    return kind(fetcher, Version(source, entry), library.pin.follow or "")


def _candidate(
    project: Project, request: BumpRequest, cells: Sequence[Cell], pin: GitPin | ReleasePin
) -> tuple[Version, list[tuple[str, Tree]]]:
    """With the engine that it comes from, if it does."""
    if request.ref is not None:
        return pin.named(request.ref), []
    if request.engine is None:
        return pin.followed(tags=request.newest_tag), []
    matrix, packages_only = project.matrix, project.packages_only
    tree = pins.open_engine(
        request.engine, project.store, matrix=matrix.path, packages_only=packages_only
    )
    archs = {arch for cell in cells for arch in cell.base.archs}
    found = pins.scan(tree.path, pins.libraries(matrix))
    theirs = found.choose(request.library, sorted(archs), pin.old.source.kind)
    name = without_credentials(request.engine)
    pin.notes.append(f"{name} pins {theirs.ref} in {theirs.place}")
    return pin.of_engine(theirs), [(name, tree)]


def _versions(pin: GitPin | ReleasePin, version: Version) -> VersionRange | None:
    if version.point == pin.old.point:
        return None
    try:
        return pin.between(version)
    except InputError:
        pin.notes.append(f"{version.name} does not come after {pin.old.name}")
        return None


def _search(outcome: Outcome, pin: GitPin | ReleasePin, assessor: Assessor) -> None:
    """The last good version for one failure may have another, which is then sought in turn."""
    failed, candidate = outcome.candidate, outcome.candidate.version
    build = outcome.request.take_good or failed.stage == "cells"
    try:
        for _ in range(_SEARCHES):
            found = _first_bad(pin.between(failed.version), failed, assessor)
            outcome.found = outcome.found or found
            if found.good in (pin.old.point, found.versions.fork):
                return
            failed = assessor.assess(pin.settled(found.good, candidate), build=build)
            if not failed.failures:
                outcome.good = failed
                return
            pin.notes.append(f"{failed.version.name} fails in another way: {failed.failures[0]}")
    except KmatrixError as error:  # the verdict on the candidate stands
        pin.notes.append(f"the search stopped: {error.message}")


def _first_bad(versions: VersionRange, failed: Assessment, assessor: Assessor) -> BisectResult:
    with versions.fetcher.store.scratch() as scratch:
        test: Test
        if failed.stage == "patches":
            test = PatchTest(versions, scratch)
        elif failed.stage == "contract":
            broken = next(each for each in failed.contracts if each.served and each.breaks)
            test = EngineTest(versions, broken.subject, scratch)
        else:
            cell = next(each.cell for each in failed.cells if each.outcome == "regressed")
            test = CellTest(versions, assessor.trials, assessor.library, cell)
        return bisect(versions, test, assessor.contracts.watcher)
