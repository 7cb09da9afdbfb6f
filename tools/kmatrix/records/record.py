"""A record: what one check found in one image. It holds facts; policy is applied later."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal

from kmatrix.store import digest

Outcome = Literal["passed", "failed", "skipped"]

FORMAT = 1
CHECKS = ("identity", "linkage", "imports", "compile", "contract", "kernels-cpu", "kernels-gpu")
# A check is not run when one that it needs has failed: it could only repeat that failure.
NEEDS = {
    "imports": ("identity", "linkage"),
    "compile": ("imports",),
    "kernels-cpu": ("imports",),
    "kernels-gpu": ("imports",),
}


@dataclass(frozen=True)
class Case:
    name: str
    status: Outcome
    reason: str = ""
    arch: str | None = None  # None: it speaks for every arch
    required: bool = True  # False: a failure is shown and decides nothing
    cause: str = ""
    seconds: float = 0.0


@dataclass(frozen=True)
class Record:
    image: str  # the config digest
    check: str
    code: str
    environment: dict[str, Any]
    created: str  # ISO 8601 in UTC, so that text order is time order
    seconds: float
    cases: tuple[Case, ...]
    notes: tuple[str, ...] = ()
    data: dict[str, Any] = field(default_factory=dict)
    log: str = ""  # a path inside the store

    @staticmethod
    def key_of(check: str, code: str, environment: dict[str, Any]) -> str:
        """Records of one image that share this key answer the same question."""
        return f"{check}.{digest([code, environment])[:16]}"

    @property
    def key(self) -> str:
        return self.key_of(self.check, self.code, self.environment)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **asdict(self)}

    @classmethod
    def from_json(cls, value: Any) -> "Record | None":
        """None for what this release cannot read; the check then runs again."""
        try:
            if value["format"] != FORMAT:
                return None
            cases = tuple(Case(**_known(Case, case)) for case in value["cases"])
            return replace(cls(**_known(cls, value)), cases=cases, notes=tuple(value["notes"]))
        except (KeyError, TypeError):
            return None


_FIELDS: dict[type, list[str]] = {kind: [f.name for f in fields(kind)] for kind in (Case, Record)}


def _known(kind: type, value: dict[str, Any]) -> dict[str, Any]:
    return {name: value[name] for name in _FIELDS[kind] if name in value}
