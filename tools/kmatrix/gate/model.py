"""What a run of the gate is asked for, and what comes of it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from kmatrix.contract import Acceptance, Result
from kmatrix.matrix.source import without_credentials


@dataclass(frozen=True)
class GateRequest:
    """The arguments of `kmatrix check`. With no `libraries`, the engine's pins are taken."""

    engine: str
    libraries: Sequence[str]
    since: str | None
    engine_since: str | None
    platform: str | None
    accept: Sequence[Acceptance]
    engine_package: str | None
    library_package: str | None
    strict: bool
    matrix: Path
    packages_only: bool
    on_long_check: Callable[[str], None] | None = None  # is told every few seconds how far it is


@dataclass(frozen=True)
class ChosenLibrary:
    """One version of a library to check against."""

    source: str  # a SOURCE, as on the command line
    name: str = ""  # the name that `kmatrix pins` has for it, if it was found there
    pin: str = ""  # FILE:LINE in the engine, if this version is the engine's pin
    module: str = ""  # its import name, if its source holds several packages
    folder: str = ""  # where it is in its repository
    obstacle: str = ""  # why `source` cannot be fetched, if that is known beforehand

    @property
    def label(self) -> str:
        """Return the source in a form that is safe to show."""
        return without_credentials(self.source)

    @property
    def is_subpackage(self) -> bool:
        """Return whether it fills only a part of a package, as flash_attn.cute does."""
        return "." in self.module

    def to_json(self) -> dict[str, Any]:
        """Return the fields that tell one result from the others."""
        return {"source": self.label, "pin": self.pin or None}


@dataclass(frozen=True)
class Checked:
    """A library, and the result of checking the engine against it."""

    library: ChosenLibrary
    result: Result


@dataclass(frozen=True)
class Skipped:
    """A pinned library that could not be fetched, and so was not checked."""

    library: ChosenLibrary
    reason: str
    is_excused: bool  # the run may still pass, unless it is strict


@dataclass(frozen=True)
class LeftOut:
    """A library that no run can check, whatever it may fetch. It leaves the exit status alone."""

    library: str
    pin: str  # FILE:LINE in the engine, if it has one
    reason: str


@dataclass
class Outcome:
    """All that one run found."""

    checked: list[Checked] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    strict: bool = False

    @property
    def exit_status(self) -> int:
        """Return 1 if a finding fails, and otherwise `status_of_skips`."""
        return self.status_of_skips if all(each.result.ok for each in self.checked) else 1

    @property
    def status_of_skips(self) -> int:
        """Return 3 if too little was checked to call the engine passed, or else 0."""
        has_gap = any(self.strict or not each.is_excused for each in self.skipped)
        return 3 if has_gap or not self.checked else 0

    @property
    def caveats(self) -> list[str]:
        """Return a sentence for each library that was skipped, and the warnings."""
        skips = (f"{each.library.label} is skipped: {each.reason}" for each in self.skipped)
        return [*skips, *self.warnings]

    @property
    def notes(self) -> list[str]:
        """Return a line for each reason to leave libraries out, with their names."""
        names = defaultdict(list)
        for each in self.left_out:
            names[each.reason].append(each.library)
        return [f"not checked ({reason}): {', '.join(names[reason])}" for reason in names]

    def to_json(self) -> dict[str, Any]:
        """Return the document that `kmatrix check --json` prints for several libraries."""
        return {
            "ok": self.exit_status == 0,
            "results": [each.result.to_json() | each.library.to_json() for each in self.checked],
            "skipped": [
                {"library": each.library.name, "reason": each.reason} | each.library.to_json()
                for each in self.skipped
            ],
            "left_out": [asdict(each) | {"pin": each.pin or None} for each in self.left_out],
            "warnings": self.warnings,
        }
