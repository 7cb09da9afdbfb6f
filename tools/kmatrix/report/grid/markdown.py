"""The grids as GitHub's Markdown. Other people's text goes only into code, where it is inert."""

import re
from collections.abc import Iterable, Iterator, Sequence

from kmatrix.console.text import counted
from kmatrix.records.summary import CellSummary
from kmatrix.report.grid import details
from kmatrix.report.grid.engines import Match, trials
from kmatrix.report.grid.model import Grid, LibraryGrid, Row, revision
from kmatrix.report.grid.wording import inert, line

MAX_BYTES = 1_000_000  # GitHub drops a job summary above 1 MiB
_FINDINGS = 10
_MARKS = {
    "gpu-verified": "\N{BLACK STAR}",
    "cpu-verified": "\N{CHECK MARK}",
    "failed": "\N{BALLOT X}",
    "skipped": "\N{WHITE UP-POINTING TRIANGLE}",
    "unbuilt": "\N{WHITE CIRCLE}",
    "fits": "\N{CHECK MARK}",
    "breaks": "\N{BALLOT X}",
    "mixed": "\N{CIRCLE WITH LEFT HALF BLACK}",
    "unproven": "\N{WHITE UP-POINTING TRIANGLE}",
    "unused": "\N{EN DASH}",
    "untested": "\N{WHITE CIRCLE}",
}


def render(sheet: Grid) -> str:
    parts = ["# Compatibility", f"{sheet.summary}."]
    room, left_out = MAX_BYTES, 0
    for part in _sections(sheet):
        if (size := len(part.encode()) + 2) > room:
            left_out += 1
        else:
            parts.append(part)
            room -= size
    if left_out:
        parts.append(f"Left out for length: {counted(left_out, 'section')}. The site has them all.")
    return "\n\n".join(parts)


def _sections(sheet: Grid) -> Iterator[str]:
    yield from ("\n\n".join(_grids(grid)) for grid in sheet.grids.values())
    for status, title in (("failed", "Failed"), ("skipped", "Skipped")):
        if cards := [card for card in sheet.cards if card.status == status]:
            yield f"## {title}"
            yield from ("\n\n".join(_trouble(card)) for card in cards)
    for title, chosen in (("Published", sheet.cards), ("Earlier images", sheet.earlier)):
        rows = [
            [code(each) for each in (c.cell, revision(c), ", ".join(details.fitting_engines(c)), p)]
            for c in chosen
            if (p := details.pull_command(c))
        ]
        if rows:
            yield f"## {title}\n\n{_table(['cell', 'at', 'fits', 'pull'], rows)}"


def _grids(grid: LibraryGrid) -> Iterator[str]:
    yield f"## {code(grid.library)}"
    bases = [code(name) + " (toolchain)" * card.toolchain for name, card in grid.bases.items()]
    rows = grid.rows.values()
    yield _table(
        ["pin on base", *bases],
        ([_pin(row), *(_status(row.cards.get(base)) for base in grid.bases)] for row in rows),
    )
    if grid.engines:
        yield _table(
            ["pin with engine", *(code(e.name) + " in the image" * e.held for e in grid.engines)],
            ([_pin(row), *(_match(row.matches.get(e)) for e in grid.engines)] for row in rows),
        )


def _pin(row: Row) -> str:
    return code(row.pin) + (f" at {code(row.revision)}" if row.revision else "")


def _marked(word: str) -> str:
    return f"{_MARKS[word]} " + (f"**{word}**" if word in ("failed", "breaks") else word)


def _status(card: CellSummary | None) -> str:
    if not card:
        return ""
    archs = details.differing_archs(card).items()
    return ", ".join(f"{_marked(s)} on {code(arch)}" for arch, s in archs) or _marked(card.status)


def _match(match: Match | None) -> str:
    return f"{_marked(match.state)} {code(match.remark)}".strip() if match else ""


def _trouble(card: CellSummary) -> Iterator[str]:
    yield f"### {code(card.cell)}"
    yield _block(card.verdict.reason)
    found = [(trial, each) for trial in trials(card) for each in trial.findings]
    if found:
        rows = (
            [code(each) for each in (str(trial.column), f.place, f.kind, f.message)]
            for trial, f in found[:_FINDINGS]
        )
        yield _table(["engine", "place", "kind", "finding"], rows)
    if found[_FINDINGS:]:
        yield f"And {len(found) - _FINDINGS} more."
    for step, text in details.logs(card).items():
        yield f"<details><summary>The end of the {step} log</summary>"
        yield _block(text)
        yield "</details>"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    every = [head, ["---"] * len(head), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", "\\|") for c in row) + " |" for row in every)


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    if not (text := line(text, 500)):
        return ""
    fence, gap = _fence(text, 1), " " * ("`" in text)
    return f"{fence}{gap}{text}{gap}{fence}"


def _block(text: str) -> str:
    fence = _fence(text := inert(text), 3)
    return f"{fence}text\n{text}\n{fence}"
