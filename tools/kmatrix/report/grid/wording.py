"""What every format does to other people's text."""

import re

from kmatrix.console.text import plain

_TITLE_OR_LINK = re.compile(r"\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
# These reorder or break a line, or cannot be written as UTF-8 or XML.
_UNFIT = re.compile("[\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def inert(text: str) -> str:
    """Safe in a terminal and in any file. Markup is left for each format to escape."""
    return _UNFIT.sub("\ufffd", plain(_TITLE_OR_LINK.sub("", text)))


def line(text: str, width: int = 300) -> str:
    """As one line that is no longer than `width`."""
    joined = " ".join(inert(text).split())
    return joined if len(joined) <= width else joined[: width - 3] + "..."
