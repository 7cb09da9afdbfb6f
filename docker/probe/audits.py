"""Run a recipe's audits: cases that look over the whole library and may find many faults at once.

An audit can fail its check, and cannot pass it alone: `compile` passes only if something compiled.
"""

from dataclasses import dataclass, field
from typing import Any

from probe.child import Context, recipe_module
from probe.runner import Case, Runner

_NOTED = 10  # findings that decide nothing, and still get a note


@dataclass
class AuditContext(Context):
    """What an audit is given. docs/libraries.md describes `used`, `fail` and `share`."""

    findings: list[dict[str, Any]] = field(default_factory=list)
    shares: list[dict[str, Any]] = field(default_factory=list)

    @property
    def used(self) -> list[str]:
        return list(self.job.get("used", ()))

    def fail(self, name: str, reason: str, *, required: bool = True) -> None:
        self.findings.append({"name": name, "reason": reason, "required": required})

    def share(self, name: str, count: int, of: int) -> None:
        self.shares.append({"name": name, "arch": self.arch, "count": count, "of": of})


def run(runner: Runner, module: str, function: str, arch: str) -> list[Case]:
    """Run one audit for one arch. Return its own case, and then a case for each finding."""
    name = function.removeprefix("check_")
    case = runner.run(name, "probe.audits:call", module, function, arch=arch, ahead=True)
    found = case.pop("value", {"findings": [], "shares": []})
    if found["shares"]:
        runner.data.setdefault("shares", []).extend(found["shares"])
    findings = [
        {**each, "name": f"{name} {each['name']}", "status": "failed", "arch": arch}
        for each in found["findings"]
    ]
    remarks = [each for each in found["findings"] if not each["required"]]
    for each in remarks[:_NOTED]:
        runner.notes.add(f"{name} tolerates {each['name']}: {each['reason']}")
    if len(remarks) > _NOTED:
        runner.notes.add(f"{name} tolerates {len(remarks) - _NOTED} more, which --json lists")
    has_failed = any(each["required"] for each in findings)
    return findings if has_failed else [case, *findings]


def call(context: Context, module: str, function: str) -> dict[str, Any]:
    audit = AuditContext(**vars(context))
    getattr(recipe_module(module), function)(audit)
    return {"findings": audit.findings, "shares": audit.shares}
