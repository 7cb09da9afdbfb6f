"""A comparison as one page, for a terminal or in Markdown."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TextIO

from kmatrix.console.text import counted, plain, table
from kmatrix.records.comparison import Comparison
from kmatrix.report.grid.markdown import code as escaped

_MOST = 40  # rows of a section; the JSON has all


@dataclass(frozen=True)
class _Section:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    otherwise: str

    @property
    def shown(self) -> list[Sequence[str]]:
        rows: list[Sequence[str]] = [
            [" ".join(c.split()) for c in row] for row in self.rows[:_MOST]
        ]
        if more := len(self.rows) - len(rows):
            rows.append([f"and {more} more", *[""] * (len(self.header) - 1)])
        return [self.header, *rows]


def _value(value: Any, form: str = "") -> str:
    return "-" if value is None else format(value, form)


def _sections(found: Comparison) -> Iterator[_Section]:
    checks = [
        (c.name, _value(c.old), c.new, c.reason[:200] if c.new != "passed" else "")
        for c in found.checks
    ]
    yield _Section("Checks", ("check", "old", "new", ""), checks, "none ran")
    packages = [(c.name, _value(c.old), _value(c.new)) for c in found.packages]
    yield _Section("Packages", ("package", "old", "new"), packages, "no change was found")
    api = [("mended" if c.mended else "new", c.kind, c.symbol, c.message) for c in found.api]
    yield _Section("API in use", ("", "kind", "symbol", "where"), api, "no change was found")
    numerics = [
        (e.name, _value(e.old, ".1e"), _value(e.new, ".1e"), _value(c.old), _value(c.new))
        for e, c in zip(found.numerics, found.compiles, strict=True)
    ]
    header = ("kernel", "old error", "new error", "old compiles", "new compiles")
    yield _Section("Numerics", header, numerics, "no kernel has run on a GPU")
    speed = [
        (
            t.kernel,
            t.shape,
            f"{t.old:.1f}",
            f"{t.new:.1f}",
            f"{t.change:+.1%}",
            _value(t.noise, ".1%"),
            t.call,
        )
        for t in found.speed
    ]
    columns = ("kernel", "shape", "old us", "new us", "change", "noise", "")
    yield _Section("Speed", columns, speed, "no kernel was timed")


def _title(found: Comparison) -> str:
    return " to ".join(f"{side['id']} ({side['status']})" for side in (found.old, found.new))


def _outcome(found: Comparison) -> str:
    count = len(found.regressions)
    return f"{counted(count, 'regression')}:" if count else "No regression was found."


def terminal(found: Comparison, stream: TextIO) -> str:
    parts = [plain(_title(found))]
    for each in _sections(found):
        body = table(each.shown, stream) if each.rows else each.otherwise
        parts.append("\n  ".join([each.title, *body.splitlines()]))
    parts += [plain(f"note: {note}") for note in found.notes]
    parts.append(plain("\n  ".join([_outcome(found), *found.regressions])))
    return "\n\n".join(parts)


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def markdown(found: Comparison) -> str:
    parts = [f"### {escaped(_title(found))}", _outcome(found)]
    parts.append("\n".join(f"- {escaped(each)}" for each in found.regressions))
    for each in _sections(found):
        lines = [_row(each.header), _row(["---"] * len(each.header))]
        lines += [
            _row([escaped(cell).replace("|", r"\|") for cell in row]) for row in each.shown[1:]
        ]
        parts += [f"#### {each.title}", "\n".join(lines) if each.rows else each.otherwise]
    parts += [f"Note: {escaped(note)}" for note in found.notes]
    return "\n\n".join(filter(None, parts)) + "\n"
