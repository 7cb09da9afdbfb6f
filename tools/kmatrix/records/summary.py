"""A card: all that is known of one cell's image, so that no matrix is needed to judge it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from kmatrix.records.devices import ON_DEVICE, on_devices
from kmatrix.records.record import CHECKS, Case, Outcome, Record
from kmatrix.records.status import ExcuseRule, Status, Verdict, derive

FORMAT = 1
BUILD_LOG = "build"
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
KEY = re.compile(r"[0-9a-f]{12}")
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[\dT:.+Z]*")
_HELD = " in the image"


@dataclass(frozen=True)
class CheckKey:
    """Which of a check's records are current; or, with a reason, why it has none."""

    code: str = ""
    key: str = ""
    reason: str = ""


@dataclass(frozen=True)
class EngineSummary:
    name: str  # the matrix's, such as vllm-0.35; of one in the image, its package's
    package: str = ""  # such as vllm
    version: str = ""  # a release's; empty for a commit or a folder
    source: str = ""
    served: bool = False  # the pin must work with it
    held: bool = False  # it is installed in the image


@dataclass(frozen=True)
class EngineCompatibility:
    """What the contract check found for one engine."""

    engine: EngineSummary
    status: Outcome
    reason: str
    findings: tuple[Case, ...] = ()


@dataclass(frozen=True)
class NoImageReason:
    """Why a cell has no image."""

    status: Literal["failed", "unbuilt", "skipped"]
    reason: str = ""


@dataclass(frozen=True)
class CellSummary:
    cell: str
    library: str
    pin: str
    base: str
    platform: str
    archs: tuple[str, ...]
    cpu: str = "amd64"
    toolchain: bool = False
    source: str = ""  # as the matrix gives it, with no credentials
    aliases: tuple[str, ...] = ()
    fingerprint: str | None = None
    image: str | None = None  # the config digest
    setback: NoImageReason | None = None
    labels: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    engines: tuple[EngineSummary, ...] = ()  # the matrix's; `fits` adds those in the image
    required: tuple[str, ...] = ()
    excuses: tuple[ExcuseRule, ...] = ()
    asked: dict[str, CheckKey] = field(default_factory=dict)
    records: tuple[Record, ...] = ()
    logs: dict[str, str] = field(default_factory=dict)  # failures' ends, by check or BUILD_LOG

    created: str = ""  # when the cell came to mean this; ISO 8601 in UTC
    superseded: bool = False  # the cell has moved on, and the catalogue keeps this image
    repository: str | None = None  # these four are known once the image is published
    manifest: str | None = None
    size: int = 0  # of its layers, as they are downloaded
    require_cuda: str = ""  # the image's NVIDIA_REQUIRE_CUDA

    @property
    def reference(self) -> str | None:
        """What `docker pull` takes."""
        return f"{self.repository}@{self.manifest}" if self.repository and self.manifest else None

    @property
    def tag(self) -> str | None:
        """The tag that never moves."""
        return f"{self.cell}-{self.fingerprint}" if self.fingerprint else None

    @property
    def bootstrapped(self) -> bool:
        return self.labels.get("kmatrix.base.root") == "bootstrapped"

    @property
    def versions(self) -> dict[str, str]:
        """Of the library (under its name), python, torch, triton and toolkit, where known."""
        found = {self.library: self.labels.get("org.opencontainers.image.version", "")}
        prefix = "kmatrix.versions."
        found |= {k.removeprefix(prefix): v for k, v in self.labels.items() if k.startswith(prefix)}
        return {name: version for name, version in found.items() if version}

    @cached_property
    def found(self) -> dict[str, Record | str]:
        """Each check's current record, or the reason why it has none."""
        ours = [record for record in self.records if record.image == self.image]
        found: dict[str, Record | str | None] = {}
        for check, asked in self.asked.items():
            if check == ON_DEVICE and asked.code:
                found[check] = on_devices(ours, asked.code) or asked.reason
            else:
                current = (record for record in ours if record.key == asked.key)
                found[check] = max(current, key=lambda r: r.created, default=None) or asked.reason
        return {check: answer for check, answer in found.items() if answer}

    @cached_property
    def verdict(self) -> Verdict:
        if self.setback or not self.image:
            stop = self.setback or NoImageReason("unbuilt")
            return Verdict.without_image(stop.status, stop.reason, self.archs)
        return derive(self.found, self.archs, self.required, self.excuses)

    @property
    def status(self) -> Status:
        return self.verdict.status

    @cached_property
    def fits(self) -> tuple[EngineCompatibility, ...]:
        """One for each engine in the image, and then for each of the matrix."""
        record = self.found.get("contract")
        cases = record.cases if isinstance(record, Record) else ()
        return tuple(self._fit(engine, cases) for engine in (*self._held(cases), *self.engines))

    def _held(self, cases: Iterable[Case]) -> Iterator[EngineSummary]:
        identity = self.found.get("identity")
        packages = identity.data.get("packages", {}) if isinstance(identity, Record) else {}
        for name in sorted({c.name.removesuffix(_HELD) for c in cases if c.name.endswith(_HELD)}):
            yield EngineSummary(name, name, packages.get(name, ""), held=True)

    def _fit(self, engine: EngineSummary, cases: tuple[Case, ...]) -> EngineCompatibility:
        subject = engine.name + _HELD * engine.held
        own = [case for case in cases if case.name == subject]
        findings = [
            c for c in cases if c.status == "failed" and c.reason.startswith(f"{subject}, ")
        ]
        decides = engine.served or engine.held
        standing = [
            case
            for case in findings
            if not (decides and any(each.covers("contract", case) for each in self.excuses))
        ]
        if standing:
            more = f" (and {len(standing) - 1} more)" if standing[1:] else ""
            return EngineCompatibility(engine, "failed", standing[0].reason + more, tuple(findings))
        if not own:
            return EngineCompatibility(engine, "skipped", "the contract was not checked")
        return EngineCompatibility(engine, own[0].status, own[0].reason, tuple(findings))

    def with_records(self, records: Iterable[Record]) -> "CellSummary":
        """With only those of `records` that decide its status: the newest current ones."""
        newest = {
            record.key: record
            for record in sorted(records, key=lambda record: record.created)
            if record.image == self.image and self._is_current(record)
        }
        kept = sorted(newest.values(), key=lambda r: (CHECKS.index(r.check), r.created))
        return replace(self, records=tuple(kept))

    def _is_current(self, record: Record) -> bool:
        asked = self.asked.get(record.check, CheckKey())
        return record.code == asked.code if record.check == ON_DEVICE else record.key == asked.key

    def to_json(self) -> dict[str, Any]:
        bare = asdict(replace(self, records=()))
        return {"format": FORMAT, **bare, "records": [each.to_json() for each in self.records]}

    @classmethod
    def from_json(cls, value: Any) -> "CellSummary | None":
        """None for what this release cannot read. Records that it cannot read are left out."""
        if not isinstance(value, dict) or value.get("format") != FORMAT:
            return None
        try:
            card: CellSummary = _adapter(CellSummary).validate_python({**value, "records": ()})
            records = tuple(filter(None, map(read_record, value.get("records", ()))))
        except (ValidationError, TypeError):
            return None
        return replace(card, records=records) if card._is_sound() else None

    def _is_sound(self) -> bool:
        """Its names and digests go into tags, paths and commands."""
        return bool(
            self.archs
            and {*self.required, *self.asked} <= set(CHECKS)
            and all(map(NAME.fullmatch, (self.cell, *self.aliases)))
            and all(DIGEST.fullmatch(d) for d in (self.image, self.manifest) if d is not None)
            and (self.fingerprint is None or KEY.fullmatch(self.fingerprint))
            and (not self.created or _MOMENT.fullmatch(self.created))
        )


def own_labels(labels: Mapping[str, str]) -> dict[str, str]:
    prefixes = ("kmatrix.", "org.opencontainers.image.")
    return {key: value for key, value in labels.items() if key.startswith(prefixes)}


def read_record(value: Any) -> Record | None:
    """A record that another machine wrote, if each field is what it should be."""
    if not Record.from_json(value):
        return None
    try:
        record: Record = _adapter(Record).validate_python(value)
    except ValidationError:
        return None
    return record if DIGEST.fullmatch(record.image) and record.check in CHECKS else None


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)
