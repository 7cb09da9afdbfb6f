"""JUnit XML: a suite for each cell, with a test for its build and one for each check."""

from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from kmatrix.records import CheckResult, Outcome
from kmatrix.records.summary import BUILD_LOG, CellSummary
from kmatrix.report.grid import details
from kmatrix.report.grid.model import Grid
from kmatrix.report.grid.wording import inert, line


def render(sheet: Grid) -> str:
    root = Element("testsuites", name="kmatrix")
    root.extend([_suite(card) for card in sheet.cards])
    for element in (root, *root):
        _total(element, element.findall(".//testcase"))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode")


def _suite(card: CellSummary) -> Element:
    suite = Element("testsuite", name=line(card.cell))
    facts = {"library": card.library, "pin": card.pin, "base": card.base, "status": card.status}
    facts |= {"source": card.source, "fingerprint": card.fingerprint or ""}
    facts |= {f"status.{arch}": status for arch, status in card.verdict.archs.items()}
    properties = SubElement(suite, "properties")
    for name, value in facts.items():
        SubElement(properties, "property", name=line(name), value=line(value))
    logs = details.logs(card)
    for check in (_build(card), *card.verdict.checks):
        test = SubElement(suite, "testcase", classname=line(card.cell), name=check.name)
        test.set("time", f"{check.seconds:.3f}")
        if check.status == "failed":
            failure = SubElement(test, "failure", message=line(check.reason))
            failure.text = inert(_every_failure(check))
        elif check.status == "skipped":
            SubElement(test, "skipped", message=line(check.reason))
        if check.name in logs:
            SubElement(test, "system-out").text = inert(logs[check.name])
    return suite


def _build(card: CellSummary) -> CheckResult:
    if card.image and not card.setback:
        return CheckResult(BUILD_LOG, "passed")
    status: Outcome = "failed" if card.status == "failed" else "skipped"
    return CheckResult(BUILD_LOG, status, card.verdict.reason or "it has not been built")


def _every_failure(check: CheckResult) -> str:
    failed = (case for case in check.cases if case.status == "failed" and case.required)
    lines = [f"{c.name}{f' on {c.arch}' if c.arch else ''}: {c.reason}" for c in failed]
    return "\n".join(lines) or check.reason


def _total(element: Element, tests: Sequence[Element]) -> None:
    element.set("tests", str(len(tests)))
    for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        element.set(name, str(sum(test.find(tag) is not None for test in tests)))
    element.set("time", f"{sum(float(test.attrib['time']) for test in tests):.3f}")
