"""A bump's outcome for people: in a terminal, and as the body of a pull request or an issue.

In the body, all that comes from upstream or from the user stands in code spans and fences. There
it is no link, mention, markup or keyword that closes an issue.
"""

import re
import shlex
from collections.abc import Iterator, Sequence

from kmatrix.bisect import text as search
from kmatrix.bump.assess import Assessment
from kmatrix.bump.run import Outcome
from kmatrix.console.text import counted, plain
from kmatrix.report.comparison import markdown as compared

LIMIT = 60_000  # GitHub takes 65,536 characters
_ROWS, _WIDTH = 40, 300
_HIDDEN = re.compile(r"[\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def terminal(outcome: Outcome) -> Iterator[str]:
    new, name = outcome.candidate, f"{outcome.request.library}/{outcome.request.pin}"
    for tried in new.cells:
        yield f"{tried.cell.id}: {tried.outcome}" + (f" (log: {tried.log})" if tried.log else "")
        yield from (f"  {each}" for each in tried.reasons if tried.outcome == "skipped")
    for each in (each for each in new.contracts if each.breaks and not each.served):
        yield f"note: {each.engine}, which this pin does not serve, breaks: {each.breaks[0]}"
    yield from (f"note: {note}" for note in outcome.all_notes)
    if outcome.word == "failed":
        yield f"{name} cannot move to {new.version.name}:"
        yield from (f"  {line}" for line in _rows(new.failures))
        yield from search.lines(outcome.found) if outcome.found else ()
        if outcome.good:
            yield f"newest good: {outcome.good.version.name}; {_checked(outcome.good)}"
            yield from () if outcome.moved_to else [f"  {_command(outcome)}"]
    elif outcome.word == "untested":
        yield f"{outcome.title}: {new.untested}"
        if new.stage == "cells" and any(each.served for each in new.contracts):
            yield "  hint: the contract holds, and --contract-only moves the pin on that alone"
    elif outcome.word != "moved":
        yield outcome.title if outcome.word == "current" else f"{new.version.name} holds for {name}"
    if outcome.moved_to:
        built = "; nothing was built" * outcome.request.strictness.contract_only
        yield f"moved {name} from {outcome.old.name} to {outcome.moved_to.name}{built}"


def markdown(outcome: Outcome) -> str:
    """Sections that would pass the limit are left out whole, so that no fence is left open."""
    kept: list[str] = []
    for section in _sections(outcome):
        fits = sum(len(each) + 2 for each in (*kept, section)) < LIMIT - 100
        kept.append(section if fits else "_A section is left out for its length._")
    return "\n\n".join(dict.fromkeys(kept)) + "\n"


def _sections(outcome: Outcome) -> Iterator[str]:
    new, good = outcome.candidate, outcome.good
    yield _lead(outcome)
    if new.failures:
        yield f"## What fails\n\n{_block(new.failures)}"
    if outcome.found:
        yield f"## Where it broke\n\n{_block(list(search.lines(outcome.found)))}"
    if good:
        offer = "" if outcome.moved_to else f"\n\n{_block([_command(outcome)])}"
        yield f"## Newest good\n\n{_code(good.version.point)}: {_checked(good)}.{offer}"
    if outcome.all_notes:
        yield f"## Notes\n\n{_block(outcome.all_notes)}"
    shown = good if good and outcome.moved_to else new
    if outcome.word != "current" and shown.stage != "patches":
        yield from _evidence(shown)
    points = outcome.between
    if outcome.versions and points:
        points = points[: points.index(shown.version.point) + 1]
        titles = outcome.versions.titles(points[::-1][:_ROWS])
        unit = "Commits" if outcome.old.commit else "Releases"
        yield f"## {unit} ({len(points)}, newest first)\n\n{_block(titles, len(points))}"


def _lead(outcome: Outcome) -> str:
    pin = _code(f"{outcome.request.library}/{outcome.request.pin}")
    old, new = _code(outcome.old.name), _code(outcome.candidate.version.name)
    if outcome.word == "current":
        return f"{pin} is current at {old}."
    if outcome.word == "untested":
        return (
            f"{pin} stays at {old}. {new} was not tested:\n\n{_block([outcome.candidate.untested])}"
        )
    if outcome.word != "failed":
        return f"{pin} {'moves' if outcome.moved_to else 'can move'} from {old} to {new}."
    if outcome.moved_to:
        return f"{pin} moves from {old} to {_code(outcome.moved_to.name)}, since {new} fails."
    return f"{pin} stays at {old}, since {new} fails."


def _evidence(found: Assessment) -> Iterator[str]:
    yield f"## Checks of {_code(found.version.name)}"
    if not found.contracts:
        yield "No engine's contract was checked."
    for each in found.contracts:
        role = "served" if each.served else "not served, so only reported"
        count = counted(len(each.breaks), "new break") if each.breaks else "no new breaks"
        uses = counted(each.result.uses, "use")
        said = f"Contract with {_code(each.engine)} ({role}): {count} in {uses}."
        details = [*([] if each.served else each.breaks), *each.unread]
        yield f"{said}\n\n{_block(details)}" if details else said
    if not found.cells:
        yield "**Nothing was built.**"
    for tried in found.cells:
        why = f"\n\n{_block(tried.reasons)}" if tried.outcome == "skipped" else ""
        yield f"Cell {_code(tried.cell.id)}: **{tried.outcome}**.{why}"
    yield from (compared(t.comparison).strip() for t in found.cells if t.comparison)


def _checked(good: Assessment) -> str:
    if good.cells and good.holds:
        return "it holds"
    if any(each.served for each in good.contracts):
        return "it keeps the contract, and no build has confirmed it"
    return "the patches apply to it, and no build has confirmed it"


def _command(outcome: Outcome) -> str:
    assert outcome.good
    request = outcome.request
    return shlex.join(["kmatrix", "bump", request.library, request.pin, outcome.good.version.point])


def _rows(texts: Sequence[str], total: int = 0) -> list[str]:
    lines = [line for text in texts for line in _HIDDEN.sub("?", plain(text)).splitlines()]
    more = max(total, len(lines)) - min(len(lines), _ROWS)
    return [*lines[:_ROWS], *([f"(and {more} more)"] if more else [])]


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall(r"`+", text))])


def _code(text: str) -> str:
    line = " ".join(_rows([text]))[:_WIDTH]
    space = " " * ("`" in line)
    return f"{_ticks(line, 1)}{space}{line}{space}{_ticks(line, 1)}"


def _block(texts: Sequence[str], total: int = 0) -> str:
    body = "\n".join(row[:_WIDTH] for row in _rows(texts, total))
    return f"{_ticks(body, 3)}text\n{body}\n{_ticks(body, 3)}"
