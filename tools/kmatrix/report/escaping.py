"""Make text from a library, a user or another machine safe to show."""

import re
from collections.abc import Iterable, Sequence

from kmatrix.console.text import plain

# The escape sequences that set a terminal's title or make a hyperlink.
_TITLE_OR_LINK = re.compile(r"\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
# These characters reorder or break a line, or cannot be written as UTF-8 or XML.
_UNSAFE = re.compile("[\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def sanitize(text: str) -> str:
    """Return text that is safe in a terminal and in any file. Each format escapes its markup."""
    without_escapes = plain(_TITLE_OR_LINK.sub("", text))
    return _UNSAFE.sub("\N{REPLACEMENT CHARACTER}", without_escapes)


def one_line(text: str, width: int = 300) -> str:
    """Return sanitized text as one line of at most `width` characters."""
    joined = " ".join(sanitize(text).split())
    return joined if len(joined) <= width else joined[: width - 3] + "..."


def markdown_code(text: str) -> str:
    """Return text as inline code, in which GitHub follows no link and mentions nobody."""
    text = one_line(text, 500)
    if not text:
        return ""
    fence = _fence(text, at_least=1)
    padding = " " if "`" in text else ""  # keeps a backtick at either end apart from the fence
    return f"{fence}{padding}{text}{padding}{fence}"


def markdown_block(text: str) -> str:
    """Return text as a fenced code block."""
    text = sanitize(text)
    fence = _fence(text, at_least=3)
    return f"{fence}text\n{text}\n{fence}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table of values that are Markdown already. A pipe ends a column even in code."""
    lines = []
    for row in (header, ["---"] * len(header), *rows):
        escaped = [value.replace("|", r"\|") for value in row]
        lines.append(f"| {' | '.join(escaped)} |")
    return "\n".join(lines)


def _fence(text: str, at_least: int) -> str:
    """Return a run of backticks that is longer than any in the text."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(at_least, longest + 1)
