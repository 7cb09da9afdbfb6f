"""What a check came back with, once the host has validated it."""

from dataclasses import dataclass, field, fields
from typing import Any, get_args

from kmatrix.records import Case, Outcome

_TYPES: dict[str, Any] = {
    "name": str,
    "reason": str,
    "arch": (str, type(None)),
    "required": bool,
    "cause": str,
    "seconds": (int, float),
}


@dataclass(frozen=True)
class ProbeOutput:
    cases: list[Case]
    notes: list[str] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)

    def __add__(self, other: "ProbeOutput") -> "ProbeOutput":
        notes = list(dict.fromkeys([*self.notes, *other.notes]))
        return ProbeOutput([*self.cases, *other.cases], notes, self.data | other.data)

    @classmethod
    def failure(cls, reason: str) -> "ProbeOutput":
        return cls([Case("probe", "failed", reason)])

    @classmethod
    def from_probe(cls, value: dict[str, Any]) -> "ProbeOutput":
        try:
            notes = [str(note) for note in value.get("notes", ())]
            return cls([_case(each) for each in value["cases"]], notes, dict(value.get("data", {})))
        except (KeyError, TypeError, ValueError) as error:
            return cls.failure(f"the probe's result is not valid: {error!r}")


def _case(value: dict[str, Any]) -> Case:
    case = Case(**{each.name: value[each.name] for each in fields(Case) if each.name in value})
    wrong = [name for name, kind in _TYPES.items() if not isinstance(getattr(case, name), kind)]
    if wrong or case.status not in get_args(Outcome):
        raise ValueError(f"a case's {next(iter(wrong), 'status')}")
    return case
