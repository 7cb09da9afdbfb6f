"""Work out whether a pin works with an engine: in one image, and over all of the pin's bases."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kmatrix.console.text import counted
from kmatrix.records import Case
from kmatrix.records.findings import finding_message
from kmatrix.records.summary import CellSummary, EngineCompatibility, EngineSummary

EngineState = Literal[
    "fits",  # the engine finds all that it uses, in a verified image
    "breaks",  # it uses something that the pin lacks or has changed
    "mixed",  # it fits on some bases and breaks on others
    "unproven",  # it finds all that it uses, but in no verified image
    "unused",  # it does not use the library
    "untested",  # it has not been checked against the pin
]


@dataclass(frozen=True)
class EngineColumn:
    """A column of the pin x engine grid: an engine of the matrix, or a release in some image."""

    name: str
    installed: bool

    @classmethod
    def of(cls, engine: EngineSummary) -> "EngineColumn":
        """Return the column that shows this engine."""
        name = f"{engine.name} {engine.version}".strip() if engine.installed else engine.name
        return cls(name, engine.installed)

    def __str__(self) -> str:
        return f"{self.name} in the image" if self.installed else self.name


@dataclass(frozen=True)
class FindingRow:
    """One finding of the contract check. The JSON report has these fields under these names."""

    kind: str
    symbol: str
    file: str
    line: int | None
    message: str
    excused: bool

    @property
    def place(self) -> str:
        """The file and line in the engine, or "" if the finding has none."""
        return f"{self.file}:{self.line}" if self.file else ""


@dataclass(frozen=True)
class EngineResult:
    """The contract check's result for one engine in one cell's image."""

    summary: CellSummary
    contract: EngineCompatibility

    @property
    def engine(self) -> EngineSummary:
        """The engine that was checked."""
        return self.contract.engine

    @property
    def column(self) -> EngineColumn:
        """The column of the pin x engine grid that this result belongs in."""
        return EngineColumn.of(self.engine)

    @property
    def can_fail_cell(self) -> bool:
        """Whether a finding in this engine fails the cell. Other engines are only reported."""
        return self.engine.served or self.engine.installed

    @property
    def state(self) -> EngineState:
        """The state in this image alone, which is never "mixed"."""
        if self.contract.status == "failed":
            return "breaks"
        if self.contract.status == "skipped":
            return "untested"
        if not self.contract.findings and self.contract.uses == 0:
            return "unused"
        return "fits" if self.summary.verdict.verified else "unproven"

    @property
    def findings(self) -> list[FindingRow]:
        """Every finding, the excused ones too."""
        return [self._finding(case) for case in self.contract.findings]

    def _finding(self, case: Case) -> FindingRow:
        has_excuse = any(excuse.covers("contract", case) for excuse in self.summary.excuses)
        return FindingRow(
            kind=case.cause,
            symbol=case.name,
            file=case.file,
            line=case.line,
            message=finding_message(case),
            excused=has_excuse and self.can_fail_cell,
        )


def engine_results(summary: CellSummary) -> list[EngineResult]:
    """Return a cell's result with each engine that is in its image or in the matrix."""
    return [EngineResult(summary, contract) for contract in summary.fits]


@dataclass(frozen=True)
class EngineSquare:
    """One square of the pin x engine grid, which sums up the pin's results on all its bases."""

    state: EngineState
    remark: str
    example: EngineResult  # the result that explains the state best; the site links to it
    results: Sequence[EngineResult]

    @classmethod
    def of(cls, results: Sequence[EngineResult]) -> "EngineSquare":
        """Combine one engine's results in the images of one pin."""

        def in_state(state: EngineState) -> list[EngineResult]:
            return [result for result in results if result.state == state]

        fitting, broken = in_state("fits"), in_state("breaks")
        if fitting and broken:
            return cls("mixed", f"breaks on {_name_bases(broken)}", broken[0], results)
        if broken:
            unexcused = sum(not finding.excused for finding in broken[0].findings)
            return cls("breaks", counted(unexcused, "finding"), broken[0], results)
        if fitting:
            best = max(fitting, key=lambda result: result.summary.status == "gpu-verified")
            excused = f", {len(best.findings)} excused" if best.findings else ""
            return cls("fits", f"on {_name_bases(fitting)}{excused}", best, results)
        if unproven := in_state("unproven"):
            return cls("unproven", "no verified image", unproven[0], results)
        if unused := in_state("unused"):
            return cls("unused", "", unused[0], results)
        return cls("untested", "", results[0], results)

    @property
    def served(self) -> bool:
        """Whether the pin is meant for this engine."""
        return any(result.engine.served for result in self.results)


def _name_bases(results: Sequence[EngineResult]) -> str:
    """Return the base's name if there is one result, and otherwise the number of bases."""
    return results[0].summary.base if len(results) == 1 else counted(len(results), "base")
