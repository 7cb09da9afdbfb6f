"""Whether one version may replace the pin: its patches, then the contract, then each cell."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from kmatrix.bisect.cell import failures_of, has_image
from kmatrix.bisect.ranges import Version
from kmatrix.bisect.trials import TrialResolver
from kmatrix.build.run import BuildRun
from kmatrix.bump.contracts import Contract, Contracts
from kmatrix.compare.results import compare_cells
from kmatrix.errors import BuildError, InputError, MachineError
from kmatrix.matrix.cells import Cell, PinnedLibrary
from kmatrix.records import CellResult
from kmatrix.records.comparison import Comparison

Stage = Literal["patches", "contract", "cells"]


@dataclass(frozen=True)
class Strictness:
    contract_only: bool = False
    strict: bool = False
    require_gpu: bool = False
    emulate: bool = False


@dataclass(frozen=True)
class Tried:
    cell: Cell
    outcome: Literal["holds", "regressed", "skipped"]
    reasons: Sequence[str] = ()
    comparison: Comparison | None = None
    log: str | None = None
    fault: bool = False  # the machine stopped it, so it might have been built

    def to_json(self) -> dict[str, Any]:
        comparison = self.comparison.to_json() if self.comparison else None
        said = {"outcome": self.outcome, "reason": "\n".join(self.reasons), "log": self.log}
        return {"id": self.cell.id, **said, "comparison": comparison}


@dataclass
class Assessment:
    version: Version
    stage: Stage = "patches"  # the last that was reached
    failures: list[str] = field(default_factory=list)
    untested: str = ""  # why it cannot be said to hold, though nothing failed
    contracts: list[Contract] = field(default_factory=list)
    cells: list[Tried] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def holds(self) -> bool:
        return not self.failures and not self.untested


@dataclass(frozen=True)
class Assessor:
    library: PinnedLibrary
    cells: Sequence[Cell]  # those that contain it
    contracts: Contracts
    strictness: Strictness

    @cached_property
    def trials(self) -> TrialResolver:
        project, watcher = self.contracts.project, self.contracts.watcher
        return TrialResolver(project, watcher, self.cells, emulate=self.strictness.emulate)

    def assess(self, version: Version, *, build: bool = True) -> Assessment:
        found = Assessment(version)
        self._read(found)
        self.contracts.watcher.done(self.library.source_name)
        if found.failures:
            return found
        if build and not self.strictness.contract_only:
            self._build(found)
        elif unread := [line for each in found.contracts for line in each.unread]:
            found.untested = f"nothing was built, and {unread[0]}"
        elif not any(each.served for each in found.contracts):
            found.untested = "nothing was built, and no served engine's contract was checked"
        return found

    def _read(self, found: Assessment) -> None:
        version = found.version
        self.contracts.watcher.step(self.library.source_name, f"fetching {version.name}")
        try:
            tree = self.contracts.project.fetcher.tree(version.source, version.entry)
        except BuildError as error:
            found.failures.append(error.message)
            return
        found.stage = "contract"
        found.notes += tree.notes
        found.contracts = self.contracts.check(version, tree.path)
        for each in found.contracts:
            found.failures += [f"{each.engine}: {line}" for line in each.breaks if each.served]

    def _build(self, found: Assessment) -> None:
        found.stage = "cells"
        for cell in self.cells:
            try:
                found.cells.append(self._try(cell, found.version))
            except MachineError as error:
                found.cells.append(Tried(cell, "skipped", [error.message], fault=True))
        for each in (each for each in found.cells if each.outcome == "regressed"):
            found.failures += [f"{each.cell.id}: {reason}" for reason in each.reasons]
        skipped = [each for each in found.cells if each.outcome == "skipped"]
        needs_all = self.strictness.strict or self.strictness.require_gpu or skipped == found.cells
        if stops := [each for each in skipped if each.fault or needs_all]:
            found.untested = f"{stops[0].cell.id} was not tested: {stops[0].reasons[0]}"

    def _try(self, cell: Cell, version: Version) -> Tried:
        old, new = (
            self.trials.cell(cell, self.library, each) for each in (self.contracts.old, version)
        )
        result = BuildRun(self.trials).build_cell(new)
        verdict = result.verdict
        if result.exit_status > 1:
            raise (InputError if result.exit_status == 2 else MachineError)(verdict.reason)
        if verdict.status == "skipped" and not has_image(result):
            return Tried(cell, "skipped", [verdict.reason])
        comparison = compare_cells(self.trials, old, new)
        if reasons := comparison.regressions or _inherited(result):
            log = str(result.log) if result.log else None
            return Tried(cell, "regressed", reasons, comparison, log)
        if verdict.status == "skipped":
            return Tried(cell, "skipped", [verdict.reason], comparison)
        gpu = next(check for check in verdict.checks if check.name == "kernels-gpu")
        if self.strictness.require_gpu and gpu.status != "passed":
            return Tried(cell, "skipped", [f"no kernel ran on a GPU: {gpu.reason}"], comparison)
        return Tried(cell, "holds", (), comparison)


def _inherited(result: CellResult) -> list[str]:
    """An engine may have a break of its own. Any other old failure can hide new ones."""
    failing = (each for each in failures_of(result) if each.check != "contract")
    return [f"{each} (the old pin fails too)" for each in failing]
