"""Describe a bump's outcome in a terminal, and as the body of a pull request or an issue.

In the body, all text that comes from upstream or from the user stands in code spans and fences.
There it cannot act as a link, a mention, markup, or a keyword that closes an issue.
"""

import re
import shlex
from collections.abc import Iterator, Sequence

from kmatrix.bisect import text as bisect_text
from kmatrix.bump.assess import Assessment
from kmatrix.bump.outcome import BumpOutcome, BumpRequest
from kmatrix.console.text import counted, plain
from kmatrix.report.comparison import markdown as comparison_markdown

_MAX_BODY = 60_000  # GitHub takes 65,536 characters
_LEFT_OUT = "_Left out to fit a pull request: {}. `kmatrix bump --json` has everything._"
_MAX_ROWS = 40
_MAX_WIDTH = 300
# Unicode's line separators, its controls of the text's direction, and lone surrogates.
_INVISIBLE = re.compile(r"[\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def terminal(outcome: BumpOutcome) -> Iterator[str]:
    """Yield the lines to print: each cell, the notes, and then the verdict."""
    candidate, request = outcome.candidate, outcome.request
    pin = request.source_name
    for trial in candidate.cells:
        log = f" (log: {trial.log})" if trial.log else ""
        yield f"{trial.cell.id}: {trial.outcome}{log}"
        if trial.outcome == "skipped":
            yield from (f"  {reason}" for reason in trial.reasons)
        if trial.comparison:
            changes = _safe_lines(trial.comparison.other_changes)
            yield from (f"  note: {change}" for change in changes)
    for contract in candidate.contracts:
        if contract.breaks and not contract.served:
            example = contract.breaks[0]
            yield f"note: {contract.engine}, which this pin does not serve, breaks: {example}"
    yield from (f"note: {note}" for note in outcome.all_notes)

    if outcome.status == "failed":
        yield from _failure_lines(outcome)
    elif outcome.status == "untested":
        yield f"{outcome.title}: {candidate.untested}"
        if candidate.stage == "cells" and candidate.checked_a_served_engine:
            yield "  hint: the contract holds, and --contract-only moves the pin on that alone"
    elif outcome.status == "current":
        yield outcome.title
    elif outcome.status == "holds":
        yield f"{candidate.version.name} holds for {pin}"
    if outcome.moved_to:
        caveat = "; nothing was built" if request.strictness.contract_only else ""
        yield f"moved {pin} from {outcome.old.name} to {outcome.moved_to.name}{caveat}"


def _failure_lines(outcome: BumpOutcome) -> Iterator[str]:
    """Yield how the candidate fails, where that began, and which version to take instead."""
    candidate, good = outcome.candidate, outcome.newest_good
    yield f"{outcome.request.source_name} cannot move to {candidate.version.name}:"
    yield from (f"  {line}" for line in _safe_lines(candidate.failures))
    if outcome.search:
        yield from bisect_text.lines(outcome.search)
    if good:
        yield f"newest good: {good.version.name}; {_how_far_checked(good)}"
        if not outcome.moved_to:
            yield f"  {_bump_command(outcome.request, good)}"


def markdown(outcome: BumpOutcome) -> str:
    """Return the body of a pull request or an issue.

    A section that would make it too long is left out whole, so that no fence stays open.
    """
    kept: list[str] = []
    left_out = 0
    for section in dict.fromkeys(_sections(outcome)):
        length = sum(len(part) + len("\n\n") for part in (*kept, section))
        if length < _MAX_BODY - 100:  # leaves room for _LEFT_OUT
            kept.append(section)
        else:
            left_out += 1
    if left_out:
        kept.append(_LEFT_OUT.format(counted(left_out, "section")))
    return "\n\n".join(kept) + "\n"


def _sections(outcome: BumpOutcome) -> Iterator[str]:
    """Yield the body's sections, the most important first."""
    candidate, good = outcome.candidate, outcome.newest_good
    yield _summary(outcome)
    if candidate.failures:
        yield f"## What fails\n\n{_code_block(candidate.failures)}"
    if outcome.search:
        yield f"## Where it broke\n\n{_code_block(list(bisect_text.lines(outcome.search)))}"
    if good:
        section = f"## Newest good\n\n{_code_span(good.version.point)}: {_how_far_checked(good)}."
        if not outcome.moved_to:
            section += f"\n\n{_code_block([_bump_command(outcome.request, good)])}"
        yield section
    if outcome.all_notes:
        yield f"## Notes\n\n{_code_block(outcome.all_notes)}"

    # The rest is about the version that the pin moved to, or else about the candidate.
    shown = good if good and outcome.moved_to else candidate
    if outcome.status != "current" and shown.stage != "patches":
        yield from _check_sections(shown)
    points = outcome.new_points
    if outcome.versions and points:
        points = points[: points.index(shown.version.point) + 1]
        titles = outcome.versions.titles(points[::-1][:_MAX_ROWS])
        unit = "Commits" if outcome.old.commit else "Releases"
        yield f"## {unit} ({len(points)}, newest first)\n\n{_code_block(titles, len(points))}"


def _summary(outcome: BumpOutcome) -> str:
    """Return the body's first sentence, which says whether the pin moves."""
    candidate = outcome.candidate
    pin = _code_span(outcome.request.source_name)
    old, new = _code_span(outcome.old.name), _code_span(candidate.version.name)
    if outcome.status == "current":
        return f"{pin} is current at {old}."
    if outcome.status == "untested":
        return f"{pin} stays at {old}. {new} was not tested:\n\n{_code_block([candidate.untested])}"
    if outcome.status == "moved":
        return f"{pin} moves from {old} to {new}."
    if outcome.status == "holds":
        return f"{pin} can move from {old} to {new}."
    if outcome.moved_to:
        return f"{pin} moves from {old} to {_code_span(outcome.moved_to.name)}, since {new} fails."
    return f"{pin} stays at {old}, since {new} fails."


def _check_sections(assessment: Assessment) -> Iterator[str]:
    """Yield the result of each contract and each cell of one version."""
    yield f"## Checks of {_code_span(assessment.version.name)}"
    if not assessment.contracts:
        yield "No engine's contract was checked."
    for contract in assessment.contracts:
        role = "served" if contract.served else "not served, so only reported"
        breaks = counted(len(contract.breaks), "new break") if contract.breaks else "no new breaks"
        uses = counted(contract.result.uses, "use")
        section = f"Contract with {_code_span(contract.engine)} ({role}): {breaks} in {uses}."
        # The breaks of a served engine are already listed as failures.
        details = [*([] if contract.served else contract.breaks), *contract.unreadable]
        yield f"{section}\n\n{_code_block(details)}" if details else section
    if not assessment.cells:
        yield "**Nothing was built.**"
    for trial in assessment.cells:
        why = f"\n\n{_code_block(trial.reasons)}" if trial.outcome == "skipped" else ""
        yield f"Cell {_code_span(trial.cell.id)}: **{trial.outcome}**.{why}"
    for trial in assessment.cells:
        if trial.comparison:
            yield comparison_markdown(trial.comparison).strip()


def _how_far_checked(good: Assessment) -> str:
    """Say how much is known about a version that has no failure."""
    if good.cells and good.holds:
        return "it holds"
    if good.checked_a_served_engine:
        return "it keeps the contract, and no build has confirmed it"
    return "the patches apply to it, and no build has confirmed it"


def _bump_command(request: BumpRequest, good: Assessment) -> str:
    """Return the command that moves the pin to the newest good version."""
    return shlex.join(["kmatrix", "bump", request.library, request.pin, good.version.point])


def _safe_lines(texts: Sequence[str], total: int = 0) -> list[str]:
    """Return the first lines of some texts without control characters, and count the rest.

    `total` is the full number of lines, if the caller has already left some out.
    """
    lines = [line for text in texts for line in _INVISIBLE.sub("?", plain(text)).splitlines()]
    shown = lines[:_MAX_ROWS]
    left_out = max(total, len(lines)) - len(shown)
    if left_out:
        shown.append(f"(and {left_out} more)")
    return shown


def _shorten(line: str) -> str:
    return line if len(line) <= _MAX_WIDTH else line[: _MAX_WIDTH - 3] + "..."


def _delimiter(text: str, at_least: int) -> str:
    """Return a run of backticks that is longer than any in `text`, which so cannot close it."""
    longest = max(map(len, re.findall(r"`+", text)), default=0)
    return "`" * max(at_least, longest + 1)


def _code_span(text: str) -> str:
    """Return untrusted text as inline code."""
    line = _shorten(" ".join(_safe_lines([text])))
    delimiter = _delimiter(line, at_least=1)
    padding = " " if "`" in line else ""
    return f"{delimiter}{padding}{line}{padding}{delimiter}"


def _code_block(texts: Sequence[str], total: int = 0) -> str:
    """Return untrusted texts as a fenced block."""
    body = "\n".join(map(_shorten, _safe_lines(texts, total)))
    fence = _delimiter(body, at_least=3)
    return f"{fence}text\n{body}\n{fence}"
