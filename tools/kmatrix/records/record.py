"""A record is what one check found in one image. It holds facts, and policy is applied later."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal

from kmatrix.store import digest

Outcome = Literal["passed", "failed", "skipped"]

FORMAT = 1


@dataclass(frozen=True)
class Case:
    """The result of one test within a check, such as one import or one kernel."""

    name: str
    status: Outcome
    reason: str = ""
    arch: str | None = None  # None: the result holds for every arch
    required: bool = True  # False: a failure is shown, but does not fail the check
    cause: str = ""  # the kind of failure or skip, such as "needs a GPU"
    seconds: float = 0.0
    # Only the contract check sets these: the engine that was read, and a finding's place in it.
    engine: str = ""
    file: str = ""
    line: int | None = None
    reused: bool = False  # it ran in another image, where all that it read was the same

    @property
    def fails_check(self) -> bool:
        """Return whether this case makes its check fail."""
        return self.status == "failed" and self.required

    def to_json(self) -> dict[str, Any]:
        """Return the case as JSON, without an engine, a place or a `reused` that it lacks.

        Records are stored and tagged by their content, so one that was written without those
        fields must come out the same when it is read and written again.
        """
        value = asdict(self)
        for name in ("engine", "file", "line"):
            if value[name] in ("", None):
                del value[name]
        if not self.reused:
            del value["reused"]
        return value

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Case":
        """Read a case and ignore unknown fields. Raise TypeError if a needed one is missing."""
        return cls(**_known_fields(cls, value))


@dataclass(frozen=True)
class Record:
    """The result of one run of one check in one image. It is never changed once stored."""

    image: str  # the image's config digest
    check: str
    code: str  # a hash of the code and the settings that ran
    environment: dict[str, Any]  # what else the result depends on: the GPU, model or engines
    created: str  # ISO 8601 in UTC, so that text order is time order
    seconds: float
    cases: tuple[Case, ...]
    notes: tuple[str, ...] = ()
    data: dict[str, Any] = field(default_factory=dict)
    log: str = ""  # a path inside the store

    @staticmethod
    def key_of(check: str, code: str, environment: dict[str, Any]) -> str:
        """Compute a cache key. Of an image's records with the same key, the newest counts."""
        return f"{check}.{digest([code, environment])[:16]}"

    @property
    def key(self) -> str:
        """Return this record's cache key."""
        return self.key_of(self.check, self.code, self.environment)

    @property
    def is_simulated(self) -> bool:
        """Return whether the check ran on a simulated GPU."""
        return bool(self.environment.get("simulated"))

    @property
    def has_failed(self) -> bool:
        """Return whether a required case failed, before any excuse is applied."""
        return any(case.fails_check for case in self.cases)

    def to_json(self) -> dict[str, Any]:
        """Return the record as it is stored and published."""
        cases = tuple(case.to_json() for case in self.cases)
        return {"format": FORMAT, **asdict(replace(self, cases=())), "cases": cases}

    @classmethod
    def from_json(cls, value: Any) -> "Record | None":
        """Read a record, or return None if this release cannot. The check then runs again."""
        try:
            if value["format"] != FORMAT:
                return None
            known = _known_fields(cls, value)
            known["cases"] = tuple(Case.from_json(case) for case in value["cases"])
            known["notes"] = tuple(value["notes"])
            return cls(**known)
        except (KeyError, TypeError):
            return None


_FIELD_NAMES: dict[type, list[str]] = {
    kind: [each.name for each in fields(kind)] for kind in (Case, Record)
}


def _known_fields(kind: type, value: dict[str, Any]) -> dict[str, Any]:
    return {name: value[name] for name in _FIELD_NAMES[kind] if name in value}
