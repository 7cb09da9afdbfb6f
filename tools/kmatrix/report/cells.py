"""Cells, for a terminal and as JSON."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import TextIO

from kmatrix.console.text import paint, plain, table
from kmatrix.records import CHECKS, CellResult
from kmatrix.records.documents import tolerated
from kmatrix.report.kernels import measured


def _archs(result: CellResult) -> str:
    archs = result.verdict.archs
    if len(set(archs.values())) == 1:
        return ",".join(archs)
    return ", ".join(f"{arch} {status}" for arch, status in archs.items())


def _remark(result: CellResult) -> str:
    facts = ["toolchain base"] * result.toolchain + ["bootstrapped root"] * result.bootstrapped
    return ", ".join(facts)


def listing(results: Sequence[CellResult], stream: TextIO) -> str:
    """The table, and then each reason once and whole, under the cells that it holds for."""
    rows = [(r.id, r.verdict.status, _archs(r), r.fingerprint or "-", _remark(r)) for r in results]
    cells_of: dict[str, list[str]] = {}
    for result in (each for each in results if each.verdict.reason):
        cells_of.setdefault(result.verdict.reason, []).append(result.id)
    reasons = (
        f"{', '.join(names)}:\n{textwrap.indent(plain(reason), '  ')}"
        for reason, names in cells_of.items()
    )
    header = ("cell", "status", "archs", "fingerprint", "")
    return "\n\n".join([table([header, *rows], stream), *reasons])


def summary(results: Sequence[CellResult], stream: TextIO) -> str:
    """What there is to say of each cell, and then the table."""
    parts = ["\n".join(lines) for each in results if len(lines := list(_details(each, stream))) > 1]
    ran = [
        name for at, name in enumerate(CHECKS) if any(r.verdict.checks[at].cases for r in results)
    ]
    rows = [
        (
            result.id,
            result.verdict.status,
            _archs(result),
            *(
                c.status if result.tags or result.about else "-"
                for c in result.verdict.checks
                if c.name in ran
            ),
            next(iter(result.tags), "-"),
            _remark(result),
        )
        for result in results
    ]
    return "\n\n".join(
        [*parts, table([("cell", "status", "archs", *ran, "image", ""), *rows], stream)]
    )


def _details(result: CellResult, stream: TextIO) -> Iterator[str]:
    def item(label: str, text: str) -> str:
        return f"  {label + ':':<7}" + plain(text).replace("\n", "\n" + " " * 9)

    yield f"{result.id} {paint(result.verdict.status, stream)}"
    if result.verdict.reason:
        yield item("cause", result.verdict.reason)
    failed = [check for check in result.verdict.checks if check.status == "failed"]
    yield from (item("also", f"{check.name} failed: {check.reason}") for check in failed[1:])
    yield from (item(k, str(v)) for k, v in (("log", result.log), ("shell", result.shell)) if v)
    if image := result.about.get("image"):
        yield item("image", image)
    yield from (item("note", note) for note in result.notes)
    checks_of: dict[str, list[str]] = {}
    for check in result.verdict.checks:
        for note in (*check.notes, *tolerated(check)):
            checks_of.setdefault(note, []).append(check.name)
    yield from (item("note", f"{', '.join(names)}: {note}") for note, names in checks_of.items())
    on_device = result.verdict.checks[-1]
    if result.about and on_device.status == "skipped":
        yield item("note", f"{on_device.name} was skipped: {on_device.reason}")
    for device in on_device.data.get("devices", ()):
        yield from (f"  {line}" for line in measured(device, stream))
