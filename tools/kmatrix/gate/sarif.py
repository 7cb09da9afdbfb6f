"""Format an outcome as SARIF 2.1.0, which GitHub's code scanning and many editors read."""

import json
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from kmatrix.contract import Finding
from kmatrix.gate.model import Outcome

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"


def document(outcome: Outcome) -> str:
    """Return one run with each failing or accepted finding. A guarded one is no fault."""
    findings = [
        finding
        for each in outcome.checked
        for finding in each.result.findings
        if finding.fails or (finding.accepted and finding._replace(accepted="").fails)
    ]
    rules = [{"id": kind} for kind in sorted({finding.kind for finding in findings})]
    invocation = {
        "executionSuccessful": outcome.exit_status != 3,
        "toolExecutionNotifications": [
            {"level": level, "message": {"text": text}}
            for level, texts in (("warning", outcome.caveats), ("note", outcome.notes))
            for text in texts
        ],
    }
    run = {
        "tool": {"driver": {"name": "kmatrix", "version": version("kmatrix"), "rules": rules}},
        "invocations": [invocation],
        "results": list(map(_result, dict.fromkeys(findings))),
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=1)


def _result(finding: Finding) -> dict[str, Any]:
    place: dict[str, Any] = {"artifactLocation": {"uri": quote(finding.file)}}
    if finding.line:  # line 0 stands for the whole file
        place["region"] = {"startLine": finding.line}
    result: dict[str, Any] = {
        "ruleId": finding.kind,
        # GitHub ignores suppressions, and by default fails a pull request only for an error.
        "level": "note" if finding.accepted else "error",
        "message": {"text": finding.message},
        "locations": [{"physicalLocation": place}],
    }
    if finding.accepted:
        result["suppressions"] = [{"kind": "external", "justification": finding.accepted}]
    return result
