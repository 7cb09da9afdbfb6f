"""Plain aligned text. What a library or a user wrote is printed, never interpreted."""

import os
import re
from collections.abc import Sequence
from typing import TextIO

_COLOURS = {
    "32": ("passed", "ok", "cpu-verified", "gpu-verified"),
    "31": ("failed", "missing", "error"),
    "33": ("skipped", "warning"),
}


def plain(text: str) -> str:
    """No escape sequence and no control character but the newline."""
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def paint(word: str, stream: TextIO) -> str:
    code = next((code for code, words in _COLOURS.items() if word in words), None)
    in_colour = code and stream.isatty() and not os.environ.get("NO_COLOR")
    return f"\x1b[{code}m{word}\x1b[0m" if in_colour else plain(word)


def table(rows: Sequence[Sequence[str]], stream: TextIO) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(
            paint(cell, stream) + " " * (width - len(cell))
            for cell, width in zip(row, widths, strict=True)
        )
        for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
