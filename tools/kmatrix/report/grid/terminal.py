"""The grids as aligned text."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from typing import TextIO

from kmatrix.console.text import paint, table
from kmatrix.records.summary import CellSummary
from kmatrix.report.grid import details, speeds
from kmatrix.report.grid.engines import trials
from kmatrix.report.grid.model import Grid, LibraryGrid, revision
from kmatrix.report.grid.wording import inert, line

_FINDINGS = 5


def render(sheet: Grid, stream: TextIO, *, verbose: bool = False) -> str:
    """With `verbose`, each cell's checks, findings, versions and speeds follow the grids."""
    parts = [part for grid in sheet.grids.values() for part in _grids(grid, stream)]
    for card in sheet.cards:
        if said := [*_about(card, verbose), *(_in_full(card) if verbose else ())]:
            body = textwrap.indent(inert("\n".join(said)), "  ")
            parts.append(f"{line(card.cell)} {paint(card.status, stream)}\n{body}")
    rows = [
        (c.cell, revision(c), ", ".join(details.fitting_engines(c)), c.reference or "")
        for c in sheet.earlier
        if c.verdict.verified
    ]
    if rows:
        parts += _tables([("earlier image of", "at", "fits", ""), *rows], stream, wrap=False)
    return "\n\n".join([*parts, sheet.summary])


def _grids(grid: LibraryGrid, stream: TextIO) -> Iterator[str]:
    bases = [name + " (toolchain)" * card.toolchain for name, card in grid.bases.items()]
    rows = [
        (pin, *(row.cards[base].status if base in row.cards else "-" for base in grid.bases))
        for pin, row in grid.rows.items()
    ]
    yield from _tables([(f"{grid.library} on", *bases), *rows], stream)
    if grid.engines:
        rows = [
            (pin, *(row.matches[e].state if e in row.matches else "-" for e in grid.engines))
            for pin, row in grid.rows.items()
        ]
        yield from _tables([(f"{grid.library} with", *map(str, grid.engines)), *rows], stream)


def _tables(rows: Sequence[Sequence[str]], stream: TextIO, *, wrap: bool = True) -> Iterator[str]:
    """One table, or on a terminal too narrow for it several that repeat its first column."""
    first, *columns = ([line(text) for text in column] for column in zip(*rows, strict=True))
    room = shutil.get_terminal_size().columns if wrap and stream.isatty() else float("inf")
    shown = [first]
    for column in columns:
        if len(shown) > 1 and sum(max(map(len, each)) + 2 for each in (*shown, column)) - 2 > room:
            yield table(list(zip(*shown, strict=True)), stream)
            shown = [first]
        shown.append(column)
    yield table(list(zip(*shown, strict=True)), stream)


def _item(label: str, text: str) -> str:
    return f"{label + ':':<13}" + text.replace("\n", "\n" + " " * 13)


def _about(card: CellSummary, verbose: bool) -> Iterator[str]:
    if card.verdict.reason:
        yield _item("cause", card.verdict.reason)
    if verbose or details.differing_archs(card):
        yield _item("archs", ", ".join(" ".join(each) for each in card.verdict.archs.items()))


def _in_full(card: CellSummary) -> Iterator[str]:
    yield _item("source", card.source)
    if card.versions:
        yield _item("versions", ", ".join(" ".join(each) for each in card.versions.items()))
    for check in card.verdict.checks if card.image else ():
        yield _item(check.name, line(": ".join(filter(None, [check.status, check.reason]))))
    for trial in trials(card):
        found = [line(f"{each.place}: {each.kind} {each.message}") for each in trial.findings]
        more = [f"(and {len(found) - _FINDINGS} more)"] * (len(found) > _FINDINGS)
        yield _item(
            "engine", "\n".join([f"{trial.column} {trial.state}", *found[:_FINDINGS], *more])
        )
    for device in speeds.devices(card):
        figures = (
            line(f"{s.kernel} {s.shape}: {speeds.figure(s.rate)} {s.unit}, spread {s.spread:.1%}")
            for s in device.speeds
        )
        yield _item("speed", "\n".join([f"{device.gpu}, driver {device.driver}", *figures]))
    yield from (_item("log", text) for text in details.logs(card).values())
    if command := details.pull_command(card):
        yield _item("pull", command)
