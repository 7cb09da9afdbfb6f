"""Validate what the probe returns. It runs beside the library, so anything may come back."""

from dataclasses import dataclass, field
from typing import Any, get_args

from kmatrix.records import Case, Outcome

# By hand, because the one-file zip has no pydantic.
_CASE_TYPES: dict[str, Any] = {
    "name": str,
    "reason": str,
    "arch": (str, type(None)),
    "required": bool,
    "cause": str,
    "seconds": (int, float),
    "engine": str,
    "file": str,
    "line": (int, type(None)),
    "reused": bool,
}


@dataclass(frozen=True)
class ProbeOutput:
    """The cases, notes and data that one run of a check produced."""

    cases: list[Case]
    notes: list[str] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)

    def __add__(self, other: "ProbeOutput") -> "ProbeOutput":
        notes = list(dict.fromkeys([*self.notes, *other.notes]))
        return ProbeOutput([*self.cases, *other.cases], notes, self.data | other.data)

    @classmethod
    def failure(cls, reason: str) -> "ProbeOutput":
        """Return the output of a check whose probe did not work."""
        return cls([Case("probe", "failed", reason)])

    @classmethod
    def from_probe(cls, value: dict[str, Any]) -> "ProbeOutput":
        """Read the probe's JSON. If that is not valid, the result is a failure that says so."""
        try:
            return cls(
                cases=[_read_case(case) for case in value["cases"]],
                notes=[str(note) for note in value.get("notes", ())],
                data=dict(value.get("data", {})),
            )
        except (KeyError, TypeError, ValueError) as error:
            return cls.failure(f"the probe's result is not valid: {error!r}")


def _read_case(value: dict[str, Any]) -> Case:
    case = Case.from_json(value)
    for name, kind in _CASE_TYPES.items():
        if not isinstance(getattr(case, name), kind):
            raise ValueError(f"a case's {name}")
    if case.status not in get_args(Outcome):
        raise ValueError("a case's status")
    return case
