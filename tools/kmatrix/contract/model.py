"""What a check takes and gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

KINDS = (
    "missing-module",
    "missing-name",
    "bad-keyword",
    "bad-arity",
    "bad-unpack",
    "enum-mismatch",
    "shifted-argument",
    "changed-default",
    "platform-leak",
    "broken-library",
)


class Place(NamedTuple):
    """A line of a file, or with line 0 a folder or a file as a whole."""

    file: str
    line: int


class Unresolved(NamedTuple):
    """Something that could not be followed or parsed, and so was not checked."""

    file: str
    line: int
    symbol: str
    reason: str


class Finding(NamedTuple):
    """One place where the engine and the library disagree.

    `file` and `line` are in the engine, `library` is the other side's place, and `became` is
    where a missing name seems to have gone. `accepted` holds the reason it was accepted for.
    """

    kind: str
    symbol: str
    file: str
    line: int
    guarded: bool
    message: str
    library: Place | None = None
    became: str = ""
    chain: tuple[str, ...] = ()
    accepted: str = ""
    # What tells two faults of one symbol apart when releases are compared: keywords, say.
    details: tuple[str, ...] = ()

    @property
    def fails(self) -> bool:
        return not self.guarded and not self.accepted

    def to_json(self) -> dict[str, Any]:
        data = self._asdict() | {"chain": list(self.chain)}
        del data["details"]
        return data | {"library": self.library._asdict() if self.library else None}


class Acceptance(NamedTuple):
    """A known finding that should not fail the check. `symbol` and `file` are globs."""

    symbol: str
    reason: str
    kind: str = "*"
    file: str = "*"


@dataclass(frozen=True)
class Loaded:
    """What importing the library really gave, which overrides what was read.

    `names` holds `dir()` of each module that imported. `enums` holds members by dotted path.
    """

    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    enums: Mapping[str, Mapping[str, int]] = field(default_factory=dict)


class Result(NamedTuple):
    """`modules` are the library's modules that the engine uses with no guard."""

    engine: str
    library: str
    uses: int
    findings: tuple[Finding, ...]
    unresolved: tuple[Unresolved, ...]
    modules: tuple[str, ...]
    unused_acceptances: tuple[Acceptance, ...] = ()

    @property
    def failures(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.fails)

    @property
    def ok(self) -> bool:
        return not self.failures

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {
            "ok": self.ok,
            "findings": [finding.to_json() for finding in self.findings],
            "unresolved": [entry._asdict() for entry in self.unresolved],
            "modules": list(self.modules),
            "unused_acceptances": [entry._asdict() for entry in self.unused_acceptances],
        }
