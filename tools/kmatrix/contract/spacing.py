"""Search Python source in a way that does not depend on how its tokens are spaced.

Between two tokens, Python allows spaces, tabs, form feeds and a backslash that ends the line. In
brackets it also allows line breaks and comments. A search that expects only what a formatter writes
would pass over such code, so patterns for source are made with `spaced`.
"""

import re
from collections.abc import Iterator

_ON_A_LINE = r"(?:[ \t\f]|\\\n)"
_ANYWHERE = r"(?:\s|\\\n|#.*\n)"


def spaced(pattern: str) -> str:
    """Return a pattern in which each `~` matches any gap between two tokens, or none."""
    return pattern.replace("~", f"{_ANYWHERE}*")


def _runs(characters: str, between: str) -> str:
    """Return a pattern for any mix of the two, which is quicker than repeating an alternative."""
    # In a pattern of bytes, `\w` covers only ASCII.
    run = rf"[\w\x80-\xff{characters}]*"
    return f"{run}(?:{between}{run})*"


_IN_BRACKETS = _runs(r"\s,\\", r"#.*\n")
_UNTIL_THE_END = _runs(r" \t\f,.*", r"\\\n")
# This only looks ahead, so that the word in a comment cannot swallow the statement below it.
_NAMES = rf"(?={_ON_A_LINE}*(\({_IN_BRACKETS}|{_UNTIL_THE_END}))"
_GAP = f"{_ON_A_LINE}*"
_WORD = r"[\w\x80-\xff]+"
_SOURCE = rf"(?:{_GAP}\.)*{_GAP}(?:{_WORD}(?:{_GAP}\.{_GAP}{_WORD})*{_GAP})?"
_IMPORT = re.compile(rf"import\b{_NAMES}".encode())
_FROM_IMPORT = re.compile(rf"from\b({_SOURCE})\bimport\b{_NAMES}".encode())
_SPACED_DOT = re.compile(rf"\.{_ANYWHERE}+")
_COMMENT = re.compile(rb"#.*")


def imported_names(data: bytes) -> list[bytes]:
    """Return the text that follows each `import`, up to the end of its statement."""
    return _IMPORT.findall(data)


def from_imports(data: bytes) -> Iterator[tuple[str, str]]:
    """Yield the source and the names of each `from ... import`, as in `..a.b` and `c as d, e`."""
    for source, names in _FROM_IMPORT.findall(data):
        yield "".join(_words(source)), " ".join(_words(_COMMENT.sub(b"", names)))


def import_sources(data: bytes) -> set[str]:
    """Return the source of each `from ... import`, as in `..a.b`."""
    return {"".join(_words(source)) for source, _ in _FROM_IMPORT.findall(data)}


def plain_imports(data: bytes) -> Iterator[str]:
    """Yield each dotted name after an `import`, whether or not a `from` comes before it."""
    for names in imported_names(data):
        for name in _COMMENT.sub(b"", names).lstrip(b"(").split(b","):
            words = _words(name)
            yield "".join(words[: words.index("as")] if "as" in words else words)


def has_attribute(source: str | bytes, name: str) -> bool:
    """Return whether some source has a dot and then `name`, which may start a longer name."""
    if isinstance(source, bytes):
        if name.encode() not in source:
            return False
        source = source.decode(errors="replace")
    if f".{name}" in source:
        return True
    return name in source and any(
        source.startswith(name, dot.end()) for dot in _SPACED_DOT.finditer(source)
    )


def _words(code: bytes) -> list[str]:
    return code.decode(errors="replace").replace("\\", " ").split()
