r"""Spell file names as valid text, even if their bytes are not UTF-8.

Paths end up in patterns, cache keys, messages and JSON. So a stray byte is written as `\xe9` when
a folder is listed, and is turned back only to open the file.
"""

import re

# Python gives a stray byte as a surrogate. A backslash is escaped too, so that no two names clash.
_TO_ESCAPE = re.compile(r"[\\\udc80-\udcff]")
_ESCAPED = re.compile(r"\\x(5c|[89a-f][0-9a-f])")


def shown(path: str) -> str:
    """Return the text that stands for a path from the file system."""
    if path.isascii() and "\\" not in path:
        return path
    return _TO_ESCAPE.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", path)


def real(path: str) -> str:
    """Return the file system's path for a text that `shown` gave."""
    if "\\" not in path:
        return path
    return _ESCAPED.sub(
        lambda match: bytes.fromhex(match[1]).decode(errors="surrogateescape"), path
    )
