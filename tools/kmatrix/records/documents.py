"""Cells' results as the JSON that commands print."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from kmatrix.records.status import CellResult, CheckResult

_SHOWN_DATA = ("packages", "devices", "shares")


def as_json(results: Sequence[CellResult]) -> dict[str, Any]:
    return {"cells": [_cell(each) for each in results]}


def _cell(result: CellResult) -> dict[str, Any]:
    return {
        "id": result.id,
        "status": result.verdict.status,
        "reason": result.verdict.reason,
        "archs": dict(result.verdict.archs),
        "platform": result.platform,
        "toolchain": result.toolchain,
        "bootstrapped": result.bootstrapped,
        "fingerprint": result.fingerprint,
        "tags": result.tags,
        "wheel": str(result.wheel) if result.wheel else None,
        "rebuilt": result.rebuilt,
        "notes": result.notes,
        "log": str(result.log) if result.log else None,
        "shell": result.shell or None,
        **result.about,
        "checks": [
            {
                "name": check.name,
                "status": check.status,
                "reason": check.reason,
                "seconds": check.seconds,
                "notes": [*check.notes, *tolerated(check)],
                "cases": [asdict(c) for c in check.cases if c.required or c.status != "passed"],
                **{key: check.data[key] for key in _SHOWN_DATA if key in check.data},
            }
            for check in result.verdict.checks
        ],
    }


def tolerated(check: CheckResult) -> Iterator[str]:
    """What did not pass and decides nothing: skipped cases, and submodules by cause."""
    if check.name != "imports":
        skipped = (c for c in check.cases if c.status == "skipped" and c.reason not in check.reason)
        if check.name != "identity":
            yield from dict.fromkeys(f"{case.name} was skipped: {case.reason}" for case in skipped)
        return
    others = [case for case in check.cases if case.status != "passed" and not case.required]
    for cause, count in sorted(Counter(case.cause or "broken" for case in others).items()):
        names = [case.name for case in others if (case.cause or "broken") == cause]
        shown = ", ".join(names[:3]) + (", ..." if count > 3 else "")
        yield f"{count} of {len(check.cases)} did not load ({cause}): {shown}"
