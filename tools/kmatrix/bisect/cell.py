"""Test a version by building it, and climbing the ladder only as far as the tracked failure."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from kmatrix.bisect.journal import StepResult
from kmatrix.bisect.ranges import VersionRange, short
from kmatrix.bisect.run import NothingToFind, Tracked
from kmatrix.bisect.trials import TrialResolver
from kmatrix.build.run import BuildRun
from kmatrix.errors import InputError, MachineError, UnreachableError
from kmatrix.matrix.cells import Cell, PinnedLibrary
from kmatrix.records import CHECKS, CellResult

BUILD = "build"
_VARYING = re.compile(
    r"/tmp/\S+|0x[0-9a-f]+|\b[0-9a-f]{8,}\b|[-+]?(\d+(\.\d*)?(e[-+]?\d+)?|\b(nan|inf)\b)", re.I
)


def gist(reason: str) -> frozenset[str]:
    """A complaint's parts, less the numbers and the temporary names that differ between runs."""
    return frozenset(_VARYING.sub("#", part).strip() for part in re.split(r"\n| \| ", reason))


@dataclass(frozen=True)
class Failure:
    check: str  # or BUILD
    case: str
    arch: str | None
    reason: str

    @property
    def site(self) -> tuple[str, str, str | None]:
        return self.check, self.case, self.arch

    def is_like(self, other: "Failure") -> bool:
        ours, theirs = gist(self.reason), gist(other.reason)
        if self.check == "contract":  # its wording suggests names, which come and go
            return self.site == other.site
        return self.site == other.site and (ours <= theirs or theirs <= ours)

    def __str__(self) -> str:
        if self.check == BUILD:
            return self.reason
        return f"{self.check}: {self.case}{f' on {self.arch}' if self.arch else ''}: {self.reason}"


def has_image(result: CellResult) -> bool:
    return any(each.cases for each in result.verdict.checks)


def failures_of(result: CellResult, upto: str = CHECKS[-1]) -> list[Failure]:
    verdict = result.verdict
    if verdict.status == "failed" and not has_image(result):
        return [Failure(BUILD, BUILD, None, verdict.reason)]
    return [
        Failure(check.name, case.name, case.arch, case.reason)
        for check in verdict.checks
        if CHECKS.index(check.name) <= CHECKS.index(upto)
        for case in check.cases
        if case.status == "failed" and case.required
    ]


def _unlike(failures: list[Failure], others: list[Failure]) -> list[Failure]:
    return [each for each in failures if not any(map(each.is_like, others))]


def _outcomes(result: CellResult, failure: Failure) -> Iterator[str]:
    """What became of a failure's case."""
    for check in (each for each in result.verdict.checks if each.name == failure.check):
        yield from (c.status for c in check.cases if (c.name, c.arch) == failure.site[1:])


def _blocked(result: CellResult, check: str) -> str:
    """Why a check did not run, if it did not."""
    wanted = CHECKS[0] if check == BUILD else check
    if next(each for each in result.verdict.checks if each.name == wanted).cases:
        return ""
    return result.verdict.reason or f"{wanted} did not run"


class CellTest:
    def __init__(
        self,
        versions: VersionRange,
        trials: TrialResolver,
        library: PinnedLibrary,
        cell: Cell,
        only: str = "*",
    ) -> None:
        self._library = library
        self._versions, self._trials, self._cell, self._only = versions, trials, cell, only
        self._upto = CHECKS[0]
        self._tracked: list[Failure] = []
        self._expected: list[Failure] = []  # at either end

    def ends(self) -> Tracked:
        """Rung by rung, until the bad end fails in a way that the good end does not."""
        first, last = self._versions.points[0], self._versions.points[-1]
        for check in CHECKS:
            self._upto = check
            bad = self._end(last)
            failing = failures_of(bad, self._upto)
            if not (chosen := list(filter(self._is_chosen, failing))):
                if _blocked(bad, BUILD):
                    break
                continue
            self._good = good = self._end(first)
            old = failures_of(good, self._upto)
            if new := _unlike(chosen, old):
                if why := _blocked(good, new[0].check):
                    message = f"the good end, {short(first)}, cannot be tested: {why}"
                    raise NothingToFind(message, hint="choose another --good")
                self._tracked = [each for each in new if each.check == new[0].check]
                self._expected = failing + old
                key = [good.fingerprint, bad.fingerprint, self._upto, self._library.recipe.files]
                sites = [[*each.site, *sorted(gist(each.reason))] for each in self._tracked]
                return Tracked(tuple(map(str, self._tracked)), [*key, sites])
            if _blocked(bad, BUILD):
                break
        raise self._nothing_new(failing)

    def at(self, point: str) -> StepResult:
        try:
            result = self._climb(point)
        except InputError as error:  # such as a submodule's commit that was never pushed
            return StepResult("unknown", (error.message,))
        failing = failures_of(result, self._upto)
        if shown := [each for each in failing if any(map(each.is_like, self._tracked))]:
            return StepResult("bad", tuple(map(str, shown)))
        doubts = filter(None, (self._doubt(result, failing, each) for each in self._tracked))
        return StepResult("unknown", (why,)) if (why := next(doubts, "")) else StepResult("good")

    def _doubt(self, result: CellResult, failing: list[Failure], tracked: Failure) -> str:
        """A failure that is absent may only be hidden by another."""
        if (why := _blocked(result, tracked.check)) or tracked.check == BUILD:
            return why
        outcomes = list(_outcomes(result, tracked))
        if outcomes == ["passed"]:
            return ""
        if strays := _unlike(failing, self._expected):
            return str(strays[0])
        is_skipped = "skipped" in outcomes and "skipped" not in _outcomes(self._good, tracked)
        return f"{tracked.check}: {tracked.case} was skipped" if is_skipped else ""

    def _is_chosen(self, failure: Failure) -> bool:
        return any(fnmatchcase(name, self._only) for name in (failure.check, failure.case))

    def _end(self, point: str) -> CellResult:
        try:
            return self._climb(point)
        except InputError as error:
            raise NothingToFind(f"{short(point)} cannot be tested: {error}") from error

    def _climb(self, point: str) -> CellResult:
        cell = self._trials.cell(self._cell, self._library, self._versions.version(point))
        result = BuildRun(self._trials, upto=self._upto).build_cell(cell)
        verdict = result.verdict
        if result.exit_status == InputError.exit_status:
            raise InputError(verdict.reason)
        if result.exit_status == MachineError.exit_status:
            raise MachineError(verdict.reason, hint="the same command goes on from here")
        if verdict.status == "skipped" and not has_image(result):
            raise UnreachableError(f"{cell.id} cannot be built here: {verdict.reason}")
        return result

    def _nothing_new(self, failing: list[Failure]) -> NothingToFind:
        good, bad = short(self._versions.points[0]), short(self._versions.points[-1])
        if not failing:
            return NothingToFind(f"{self._cell.id} fails no check at the bad end, {bad}")
        if not (chosen := list(filter(self._is_chosen, failing))):
            hint = f"choose from: {', '.join(sorted({each.case for each in failing}))}"
            return NothingToFind(f"no failure of {bad} is the one asked for", hint=hint)
        message = f"the good end, {good}, fails as the bad end does: {chosen[0]}"
        return NothingToFind(message, hint="try an older --good")
