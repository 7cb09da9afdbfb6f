"""From records and a pin's policy to a status, per check, per arch and per cell."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from kmatrix.records.record import CHECKS, NEEDS, Case, Outcome, Record

Status = Literal["failed", "unbuilt", "skipped", "cpu-verified", "gpu-verified"]
_NO_RECORD = "not run yet, or changed since; `kmatrix build` runs it"
_WORST_FIRST: tuple[Status, ...] = ("failed", "unbuilt", "skipped", "cpu-verified", "gpu-verified")


@dataclass(frozen=True)
class ExcuseRule:
    check: str
    case: str  # a glob
    reason: str

    def covers(self, check: str, case: Case) -> bool:
        return check == self.check and fnmatchcase(case.name, self.case)


@dataclass(frozen=True)
class CheckResult:
    """One check's result once excuses are applied."""

    name: str
    status: Outcome
    reason: str = ""
    cases: tuple[Case, ...] = ()
    notes: tuple[str, ...] = ()
    seconds: float = 0.0
    log: str = ""
    data: Mapping[str, Any] = field(default_factory=dict)

    def on(self, arch: str) -> Outcome:
        return _outcome(case for case in self.cases if case.arch in (None, arch))


@dataclass(frozen=True)
class Verdict:
    status: Status
    reason: str
    archs: Mapping[str, Status]
    checks: tuple[CheckResult, ...]

    @classmethod
    def without_image(cls, status: Status, reason: str, archs: Sequence[str]) -> "Verdict":
        checks = tuple(CheckResult(name, "skipped", "there is no image") for name in CHECKS)
        return cls(status, reason, dict.fromkeys(archs, status), checks)

    @property
    def verified(self) -> bool:
        return self.status in ("cpu-verified", "gpu-verified")


@dataclass
class CellResult:
    """All that a command says about one cell."""

    id: str
    platform: str
    toolchain: bool
    verdict: Verdict
    fingerprint: str | None = None
    tags: list[str] = field(default_factory=list)
    wheel: Path | None = None
    rebuilt: bool = False
    bootstrapped: bool = False
    notes: list[str] = field(default_factory=list)
    log: Path | None = None
    shell: str = ""
    exit_status: int = 0  # of the error that stopped this cell, if one did
    about: dict[str, Any] = field(default_factory=dict)  # the image or host, where it is no cell's


def derive(
    found: Mapping[str, Record | str],
    archs: Sequence[str],
    required: Sequence[str],
    excuses: Sequence[ExcuseRule] = (),
) -> Verdict:
    """`found` gives each check's current record, or the reason why there is none."""
    checks: dict[str, CheckResult] = {}
    blocked: dict[str, str] = {}
    for name in CHECKS:
        record = found.get(name)
        if name == "imports" and isinstance(record, Record):
            record = _with_engines_modules(record, found.get("contract"))
        if cause := next((blocked[need] for need in NEEDS.get(name, ()) if need in blocked), ""):
            blocked[name] = cause
        if isinstance(record, Record):
            checks[name] = _judge(record, excuses)
        else:
            reason = record or (f"not run, because {cause} failed" if cause else _not_run(name))
            checks[name] = CheckResult(name, "skipped", reason)
        if checks[name].status == "failed":
            blocked.setdefault(name, name)
    per_arch = {arch: _arch_status(checks, arch, required) for arch in archs}
    status = min(per_arch.values(), key=_WORST_FIRST.index)
    return Verdict(status, _reason(checks, archs, required), per_arch, tuple(checks.values()))


def _not_run(check: str) -> str:
    return "not run on a GPU yet" if check == "kernels-gpu" else _NO_RECORD


def _with_engines_modules(imports: Record, contract: Record | str | None) -> Record:
    """A module that a served engine uses has to load, unless it needs a GPU for that."""
    used = contract.data.get("modules", ()) if isinstance(contract, Record) else ()
    cases = (
        replace(c, required=True) if c.name in used and c.status == "failed" else c
        for c in imports.cases
    )
    return replace(imports, cases=tuple(cases))


def _outcome(cases: Iterable[Case]) -> Outcome:
    """A kernel that a commit lacks may be skipped. What is there and could not be tried may not."""
    deciding = [case for case in cases if case.required]
    seen = {case.status for case in deciding}
    untried = any(case.status == "skipped" and case.cause for case in deciding)
    if "failed" in seen:
        return "failed"
    return "passed" if "passed" in seen and not untried else "skipped"


def _judge(record: Record, excuses: Sequence[ExcuseRule]) -> CheckResult:
    notes = list(record.notes)
    cases = list(record.cases)
    for excuse in (each for each in excuses if each.check == record.check):
        hits = [
            index
            for index, case in enumerate(record.cases)
            if case.status == "failed" and case.required and excuse.covers(record.check, case)
        ]
        for index in hits:
            cases[index] = replace(cases[index], required=False)
        state = f"is excused: {excuse.reason}" if hits else "does not fail: remove its excuse"
        notes.append(f"{excuse.case} {state}")
    status = _outcome(cases)
    deciding = [case for case in cases if case.required and case.status == status]
    reason = "" if status == "passed" else _summary(deciding) or "no case ran"
    return CheckResult(
        record.check,
        status,
        reason,
        tuple(cases),
        tuple(notes),
        record.seconds,
        record.log,
        record.data,
    )


def _summary(cases: Sequence[Case]) -> str:
    """Each distinct reason once, under the first case that gave it."""
    first: dict[str, Case] = {}
    for case in cases:
        first.setdefault(case.reason, case)
    lines = [
        f"{case.name}{f' on {case.arch}' if case.arch else ''}: {case.reason}"
        for case in list(first.values())[:4]
    ]
    if more := len(cases) - len(lines):
        lines.append(f"(and {more} more)")
    return "\n".join(lines)


def _arch_status(checks: Mapping[str, CheckResult], arch: str, required: Sequence[str]) -> Status:
    if any(check.on(arch) == "failed" for check in checks.values()):
        return "failed"
    if any(checks[name].on(arch) != "passed" for name in required):
        return "skipped"
    on_device = [case for case in checks["kernels-gpu"].cases if case.arch == arch]
    return "gpu-verified" if _outcome(on_device) == "passed" else "cpu-verified"


def _reason(
    checks: Mapping[str, CheckResult], archs: Sequence[str], required: Sequence[str]
) -> str:
    for check in checks.values():
        if check.status == "failed":
            return f"{check.name} failed: {check.reason}"
    for check in (checks[name] for name in required):
        if lacking := [arch for arch in archs if check.on(arch) != "passed"]:
            why = check.reason or _summary([c for c in check.cases if c.arch in lacking])
            return f"built, but {check.name} was skipped on {', '.join(lacking)}: {why}"
    return ""


def exit_status(results: Sequence[CellResult], *, strict: bool, require_gpu: bool = False) -> int:
    stops = {each.exit_status for each in results}
    if 2 in stops:
        return 2
    if any(each.verdict.status == "failed" for each in results):
        return 1
    if require_gpu and not all("gpu-verified" in r.verdict.archs.values() for r in results):
        return 3
    held = [each.verdict.verified for each in results]
    return 3 if 3 in stops or not any(held) or (strict and not all(held)) else 0
