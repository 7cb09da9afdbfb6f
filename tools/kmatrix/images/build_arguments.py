"""Put build arguments into the image's name in a FROM line, as BuildKit does."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

# A variable with no other inside it: $NAME, ${NAME}, or ${NAME OPERATOR WORD}.
_INNERMOST = re.compile(r"\$(\w+)|\$\{(\w+)(?:(:?[-+?]|##?|%%?|//?)([^${}]*))?\}")
_MAX_DEPTH = 16  # also ends the search if a value holds its own name


def expand(word: str, values: Mapping[str, str]) -> str:
    """Return a word with its variables replaced."""

    def replacement(match: re.Match[str]) -> str:
        return _apply(values.get(match[1] or match[2]), match[3] or "", match[4] or "")

    for _ in range(_MAX_DEPTH):
        word = _INNERMOST.sub(replacement, word)
    return word


def _apply(value: str | None, operator: str, word: str) -> str:
    """Return what `${NAME OPERATOR WORD}` gives, if NAME has this value or is not set."""
    is_set = bool(value) if operator.startswith(":") else value is not None
    text = value or ""
    if operator.endswith("-"):
        return text if is_set else word
    if operator.endswith("+"):
        return word if is_set else ""
    if operator.startswith("#"):
        ends = [end for end in range(len(text) + 1) if fnmatchcase(text[:end], word)] or [0]
        return text[max(ends) if operator == "##" else min(ends) :]
    if operator.startswith("%"):
        starts = [start for start in range(len(text) + 1) if fnmatchcase(text[start:], word)]
        return text[: (min if operator == "%%" else max)(starts, default=len(text))]
    if operator.startswith("/"):
        glob, _, new = word.partition("/")
        pattern = re.escape(glob).replace(r"\*", ".*").replace(r"\?", ".")
        return re.sub(pattern, lambda _: new, text, count=0 if operator == "//" else 1)
    return text
