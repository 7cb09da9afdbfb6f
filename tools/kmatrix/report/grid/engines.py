"""How a pin fares with an engine: in one image, and over all of its bases."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kmatrix.console.text import counted
from kmatrix.records import Case
from kmatrix.records.findings import finding_message
from kmatrix.records.summary import CellSummary, EngineCompatibility, EngineSummary

State = Literal["fits", "breaks", "mixed", "unproven", "unused", "untested"]


@dataclass(frozen=True)
class Column:
    """An engine of the matrix, or one release of an engine that images hold."""

    name: str
    held: bool

    @classmethod
    def of(cls, engine: EngineSummary) -> "Column":
        name = f"{engine.name} {engine.version}".strip() if engine.installed else engine.name
        return cls(name, engine.installed)

    def __str__(self) -> str:
        return f"{self.name} in the image" if self.held else self.name


@dataclass(frozen=True)
class FindingRow:
    kind: str
    symbol: str
    file: str
    line: int | None
    message: str
    excused: bool

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.file else ""


@dataclass(frozen=True)
class Trial:
    """One engine against one image."""

    card: CellSummary
    fit: EngineCompatibility

    @property
    def column(self) -> Column:
        return Column.of(self.fit.engine)

    @property
    def state(self) -> State:
        if self.fit.status != "passed":
            return "breaks" if self.fit.status == "failed" else "untested"
        if not self.fit.findings and self.fit.uses == 0:
            return "unused"
        return "fits" if self.card.verdict.verified else "unproven"

    @property
    def findings(self) -> list[FindingRow]:
        return [self._finding(case) for case in self.fit.findings]

    def _finding(self, case: Case) -> FindingRow:
        engine = self.fit.engine
        excused = (engine.served or engine.installed) and any(
            each.covers("contract", case) for each in self.card.excuses
        )
        message = finding_message(case)
        return FindingRow(case.cause, case.name, case.file, case.line, message, excused)


def trials(card: CellSummary) -> list[Trial]:
    return [Trial(card, fit) for fit in card.fits]


@dataclass(frozen=True)
class Match:
    """One square of the pin x engine grid."""

    state: State
    remark: str
    shown: Trial  # the one that explains it best
    trials: Sequence[Trial]

    @classmethod
    def of(cls, tried: Sequence[Trial]) -> "Match":
        def having(state: State) -> list[Trial]:
            return [each for each in tried if each.state == state]

        def bases(chosen: list[Trial]) -> str:
            return chosen[0].card.base if len(chosen) == 1 else counted(len(chosen), "base")

        good, bad = having("fits"), having("breaks")
        if good and bad:
            return cls("mixed", f"breaks on {bases(bad)}", bad[0], tried)
        if bad:
            standing = sum(not each.excused for each in bad[0].findings)
            return cls("breaks", counted(standing, "finding"), bad[0], tried)
        if good:
            best = max(good, key=lambda each: each.card.status == "gpu-verified")
            excused = f", {len(best.findings)} excused" if best.findings else ""
            return cls("fits", f"on {bases(good)}{excused}", best, tried)
        if unproven := having("unproven"):
            return cls("unproven", "no verified image", unproven[0], tried)
        if unused := having("unused"):
            return cls("unused", "", unused[0], tried)
        return cls("untested", "", tried[0], tried)

    @property
    def served(self) -> bool:
        return any(each.fit.engine.served for each in self.trials)
