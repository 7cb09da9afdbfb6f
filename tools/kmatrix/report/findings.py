"""A contract check's result, for a terminal and as GitHub annotations."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import TextIO

from kmatrix.contract import Finding, Result

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_RED, _YELLOW, _BOLD, _DIM = "1;31", "33", "1", "2"


def terminal(result: Result, stream: TextIO, *, verbose: bool = False) -> Iterator[str]:
    """A line for each finding, and the other side's place under each that fails."""
    color = stream.isatty() and not os.environ.get("NO_COLOR")

    def paint(text: str, style: str = "") -> str:
        plain = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
        return f"\x1b[{style}m{plain}\x1b[0m" if color and style else plain

    for finding in sorted(result.findings, key=lambda finding: finding.fails):
        place = paint(f"{finding.file}:{finding.line}:", _BOLD if finding.fails else _DIM)
        kind = paint(_label(finding), _RED if finding.fails else _YELLOW)
        yield f"{place} {kind} {paint(finding.message)}"
        for note in _notes(finding) if finding.fails or verbose else ():
            yield paint(f"    {note}", _DIM)
    for entry in result.unresolved if verbose else ():
        what = f"`{entry.symbol}`: " if entry.symbol else ""
        yield paint(f"{entry.file}:{entry.line}: unresolved {what}{entry.reason}", _DIM)
    for warning in _warnings(result):
        yield f"{paint('warning:', _YELLOW)} {paint(warning)}"
    hint = " (--verbose lists them)" if result.unresolved and not verbose else ""
    yield paint(summary(result) + hint, _BOLD)


def annotations(result: Result) -> Iterator[str]:
    """Workflow commands. Only failures and warnings get one, as a step shows just ten of each."""
    for finding in result.failures:
        fields = {"file": finding.file, "line": str(finding.line), "title": finding.kind}
        properties = ",".join(f"{key}={_property(value)}" for key, value in fields.items())
        yield f"::error {properties}::{_data(chr(10).join([finding.message, *_notes(finding)]))}"
    for warning in _warnings(result):
        yield f"::warning::{_data(warning)}"
    yield f"::notice::{_data(summary(result))}"


def summary(result: Result) -> str:
    states = Counter(_state(finding) for finding in result.findings)
    counts = [f"{states[''] or 'none'} failing"]
    counts += [f"{states[state]} {state}" for state in ("guarded", "accepted") if states[state]]
    counts += [f"{len(result.unresolved)} unresolved"] if result.unresolved else []
    uses = f"{result.uses} use{'s' * (result.uses != 1)}"
    return f"{uses} of {result.library} in {result.engine}: {', '.join(counts)}"


def _state(finding: Finding) -> str:
    return "accepted" if finding.accepted else "guarded" if finding.guarded else ""


def _label(finding: Finding) -> str:
    return f"{finding.kind} ({state})" if (state := _state(finding)) else finding.kind


def _notes(finding: Finding) -> Iterator[str]:
    if finding.library:
        file, line = finding.library
        yield f"library: {file}:{line}" if line else f"library: {file}"
    if finding.became:
        yield f"perhaps now: {finding.became}"
    if finding.chain:
        yield f"through: {' -> '.join(finding.chain)}"
    if finding.accepted:
        yield f"accepted: {finding.accepted}"


def _warnings(result: Result) -> Iterator[str]:
    if not result.uses:
        yield f"{result.engine} does not use {result.library}, so nothing was checked against it"
    for entry in result.unresolved:
        if not entry.symbol:
            yield f"{entry.file}:{entry.line} {entry.reason}"
    for unused in result.unused_acceptances:
        yield f"the acceptance of `{unused.symbol}` matches no finding and can be removed"


def _data(text: str) -> str:
    escaped = text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    return _CONTROL.sub("?", escaped)


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
