"""Format the outcome for several libraries, for a terminal or as annotations for GitHub Actions."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import TextIO

from kmatrix.console.text import plain, table
from kmatrix.contract import Finding, Result
from kmatrix.gate.model import ChosenLibrary, Outcome
from kmatrix.report import findings


def terminal(outcome: Outcome, stream: TextIO, *, verbose: bool) -> Iterator[str]:
    """Yield the failures under each library, and then a row for each, which stays on screen."""
    rows = []
    seen: set[Finding] = set()
    for each in outcome.checked:
        library, result = each.library, each.result
        shown = result if verbose else _new_findings(_without_harmless(result), seen)
        *listing, _ = findings.terminal(shown, stream, verbose=verbose)
        # Of a library that is not used, the row says all.
        if listing and (shown.uses or shown.findings or shown.unused_acceptances):
            yield from (f"{_title(library)}:", *listing, "")
        *_, summary = findings.terminal(result, stream, verbose=True)
        rows.append((_verdict(result), library.name or result.library, _version(library), summary))
    for skipped in outcome.skipped:
        library = skipped.library
        rows.append(("skipped", library.name, _version(library), plain(skipped.reason)))
    if rows:
        yield table(rows, stream)
    yield from map(plain, outcome.notes)
    counts = sorted(Counter(row[0] for row in rows).items())
    if outcome.left_out:
        counts.append(("not checked", len({each.library for each in outcome.left_out})))
    yield ", ".join(f"{count} {verdict}" for verdict, count in counts)


def _without_harmless(result: Result) -> Result:
    """Return a result without its guarded findings and advice, which the library's row counts."""
    kept = (
        each for each in result.findings if not each.guarded or each.unavailable or each.accepted
    )
    return result._replace(findings=tuple(kept))


def _verdict(result: Result) -> str:
    if not result.ok:
        return "failed"
    return "passed" if result.uses else "unused"


def _version(library: ChosenLibrary) -> str:
    """Return a source in short. For a pinned repository that is its ref, as git abbreviates it."""
    if not (library.name and library.source.startswith("git+")):
        return plain(library.label)
    return plain(re.sub(r"^([0-9a-f]{12})[0-9a-f]+$", r"\1", library.label.rpartition("@")[2]))


def annotations(outcome: Outcome) -> Iterator[str]:
    """Yield GitHub's workflow commands for each library, and a warning for each skipped one."""
    seen: set[Finding] = set()
    for each in outcome.checked:
        *listing, _ = findings.annotations(_new_findings(each.result, seen))
        *_, summary = findings.annotations(each.result)
        yield from (*listing, summary)
    yield from map(findings.warning_annotation, outcome.caveats)
    # These hold for every pull request, so they go to the log and annotate none.
    yield from map(plain, outcome.notes)


def _new_findings(result: Result, seen: set[Finding]) -> Result:
    """Return a result with only the findings that are not in `seen`, and add them to it.

    A fault of the engine alone, such as an unreadable file, is found with every library.
    """
    new = tuple(finding for finding in result.findings if finding not in seen)
    seen.update(new)
    return result._replace(findings=new)


def _title(library: ChosenLibrary) -> str:
    return plain(f"{library.label} ({library.pin})" if library.pin else library.label)
