"""Run a recipe's audits: cases that look over the whole library and may find many faults at once.

An audit can fail its check, and cannot pass it alone: `compile` passes only if something compiled.
"""

import threading
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any
from unittest import SkipTest

from probe.checks import recipe_cases
from probe.child import Context
from probe.job import Case, parts_of
from probe.runner import Runner

_MAX_NOTES = 10  # for one audit's tolerated findings; the rest are only counted
_SHARES_LOCK = threading.Lock()


@dataclass
class AuditContext(Context):
    """The argument of an audit, which collects its findings."""

    findings: list[dict[str, Any]] = field(default_factory=list)
    shares: list[dict[str, Any]] = field(default_factory=list)

    @property
    def used(self) -> list[str]:
        """The library's dotted names that the engines mention. Only `contract` has any."""
        return list(self.job.get("used", ()))

    def fail(self, name: str, reason: str, *, required: bool = True) -> None:
        """Add a failed case. One that is not `required` does not fail the check."""
        self.findings.append({"name": name, "reason": reason, "required": required})

    def share(self, name: str, count: int, of: int) -> None:
        """Add a figure to the check's result, such as how many of the tuning tables load."""
        self.shares.append({"name": name, "arch": self.arch, "count": count, "of": of})


def check_contract(runner: Runner) -> list[Case]:
    """Run the recipe's part of `contract`: audits of what the engines use."""
    results = runner.map(lambda task: task(), tasks(runner, "contract"))
    return [case for result in results for case in result]


def tasks(runner: Runner, module: str) -> list[recipe_cases.Task]:
    """Return a function for each audit and arch that runs it. The recipe may lack the file."""
    return recipe_cases.tasks(runner, module, partial(_run, runner, module))


def _run(runner: Runner, module: str, name: str, arch: str) -> list[Case]:
    """Run one audit. Return a case for each finding, after its own unless a finding fails it."""
    case = runner.run_or_reuse(name, f"{__name__}:call", module, name, arch=arch, preimport=True)
    report = case.pop("value", {"findings": [], "shares": []})
    if report["shares"]:
        with _SHARES_LOCK:  # audits end in any order, and a record must not depend on that
            shares = [*runner.data.get("shares", ()), *report["shares"]]
            runner.data["shares"] = sorted(shares, key=itemgetter("name", "arch", "of", "count"))
    if "skipped" in report:
        case |= {"status": "skipped", "reason": report["skipped"]}
    tolerated = [finding for finding in report["findings"] if not finding["required"]]
    for finding in tolerated[:_MAX_NOTES]:
        runner.notes.add(f"{name} tolerates {finding['name']}: {finding['reason']}")
    if len(tolerated) > _MAX_NOTES:
        runner.notes.add(f"{name} tolerates {len(tolerated) - _MAX_NOTES} more, which --json lists")
    findings = [
        {**finding, "name": f"{name} {finding['name']}", "status": "failed", "arch": arch}
        for finding in report["findings"]
    ]
    has_failed = any(finding["required"] for finding in findings)
    return parts_of(case, findings if has_failed else [case, *findings])


def call(context: Context, module: str, name: str) -> dict[str, Any]:
    """Call one audit in this process, and return what it reported."""
    audit = AuditContext(**vars(context))
    report: dict[str, Any] = {"findings": audit.findings, "shares": audit.shares}
    try:
        recipe_cases.call(audit, module, name)
    except SkipTest as reason:  # what it found until then still counts
        report["skipped"] = str(reason)
    return report
