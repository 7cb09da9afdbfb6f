"""Format text for a terminal. Text from a library or a user is never interpreted as markup."""

import os
import re
from collections.abc import Sequence
from typing import TextIO

_RED, _GREEN, _YELLOW = "31", "32", "33"  # ANSI codes
_COLOURS = {
    "passed": _GREEN,
    "ok": _GREEN,
    "cpu-verified": _GREEN,
    "gpu-verified": _GREEN,
    "failed": _RED,
    "missing": _RED,
    "error": _RED,
    "skipped": _YELLOW,
    "warning": _YELLOW,
}


def plain(text: str) -> str:
    """Remove escape sequences, and every control character but newline and tab."""
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def paint(word: str, stream: TextIO) -> str:
    """Return a status word in its colour if the stream is a terminal, and other text plain."""
    colour = _COLOURS.get(word)
    if colour and stream.isatty() and not os.environ.get("NO_COLOR"):
        return f"\x1b[{colour}m{word}\x1b[0m"
    return plain(word)


def table(rows: Sequence[Sequence[str]], stream: TextIO) -> str:
    """Return the rows as left-aligned columns, with status words in colour."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        # Not ljust(), which would count the colour codes as width.
        padded = [
            paint(text, stream) + " " * (width - len(text))
            for text, width in zip(row, widths, strict=True)
        ]
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def labelled(label: str, text: str, width: int) -> str:
    """Return "label: text", with every line of the text starting in column `width`."""
    return f"{label}:".ljust(width) + text.replace("\n", "\n" + " " * width)


def duration(seconds: float) -> str:
    """Format a time as "42s" or "3m07s"."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 cell" or "1,200 cells"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
