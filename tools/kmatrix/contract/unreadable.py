"""Turn source that the check needed, and could not read, into `unreadable` findings.

What was not read never counts as passed, so these fail the check. One is guarded only where
nothing in the file could have failed it.
"""

from collections.abc import Iterable, Iterator

from kmatrix.contract.conditions import facts
from kmatrix.contract.judge import Judge
from kmatrix.contract.layout import module_name
from kmatrix.contract.model import UNREADABLE, Finding, Place, Unresolved
from kmatrix.contract.reach import Reach
from kmatrix.contract.uses import Use


def in_engine(entries: Iterable[Unresolved], side: str = "engine") -> list[Finding]:
    """Return a finding for each entry that is about the engine's source, and not about one use."""
    return [_finding(entry, side) for entry in entries if not entry.symbol]


def in_library(entry: Unresolved, use: Use | None, side: str = "library") -> Finding:
    """Return the finding for a library's file, at the engine's use that leads to it if known."""
    finding = _finding(entry, side)._replace(library=Place(entry.file, entry.line))
    return finding._replace(file=use.file, line=use.line) if use else finding


def behind_uses(uses: list[Use], judge: Judge, side: str = "library") -> Iterator[Finding]:
    """Yield a finding for each library file that the engine's uses need and that cannot be read.

    A `try` is no guard: `except ImportError` does not catch a syntax error. This must run before
    the uses are judged, since each file is read, and so found unreadable, only once.
    """
    reach = Reach(judge)
    skipped = []
    for use in sorted(uses, key=lambda use: (use.file, use.line)):
        if judge.holds(use.when):
            yield from (in_library(entry, use, side) for entry in reach.unread(use))
        else:
            skipped.append(use)
    # What is left was needed to decide that those uses are skipped.
    yield from (in_library(entry, None, side) for entry in judge.library.unread.take())
    for use in skipped:
        for entry in reach.unread(use):
            yield in_library(entry, use, side)._replace(guarded=True)


def in_earlier_library(uses: list[Use], judge: Judge) -> list[Finding]:
    """Return findings for those unreadable files of an earlier library that could hide a change.

    Behind a call, one hides a changed default or a shifted argument. Behind a feature test, it
    makes a use seem to have failed already, which would excuse the same failure now.
    """
    conditions = (cond for use in uses for cond in (use.when, use.given, *use.survives.values()))
    tested = {
        fact[1:].partition("?")[0].partition("!")[0] for cond in conditions for fact in facts(cond)
    }
    telling = [use for use in uses if use.shape or use.path in tested]
    return list(behind_uses(telling, judge, "earlier library"))


def one_for_each_file(findings: list[Finding]) -> list[Finding]:
    """Drop all but the first `unreadable` finding of each file, preferring one that fails."""
    first: dict[str, Finding] = {}
    for finding in sorted(findings, key=lambda finding: finding.guarded):
        if finding.kind == UNREADABLE:
            first.setdefault(finding.symbol, finding)
    return [*(finding for finding in findings if finding.kind != UNREADABLE), *first.values()]


def _finding(entry: Unresolved, side: str) -> Finding:
    is_python = entry.file.endswith((".py", ".pyi")) or "." not in entry.file
    return Finding(
        kind=UNREADABLE,
        symbol=module_name(entry.file) if is_python else entry.file,
        file=entry.file,
        line=entry.line,
        guarded=False,
        message=f"the {side}'s {entry.file}:{entry.line} {entry.reason}",
    )
