"""A shell's quotes and `$` expansions, which a Dockerfile's ARG and ENV share."""

import re
from collections.abc import Iterator
from itertools import islice, product

from kmatrix.pins.text import EMPTY, LocatedText, Values, Variables, can_meet, distinct, joined

_MOST_COMMANDS = 64
_PLAIN = re.compile(r"""[^\s'"\\$`]+""")
_NAME = re.compile(r"\$([A-Za-z_]\w*|[0-9@*])", re.ASCII)
_BRACED = re.compile(r"(?P<name>\w+|[@*])(\[[@*]\])?((?P<how>:?[-=+?])(?P<rest>.*))?", re.DOTALL)
_CLOSERS = {"${": "}", "$(": ")", "(": ")", '"': '"', "`": "`"}


def _end(value: str, start: int) -> int:
    """Where the quote, the expansion or the run of characters that begins at `start` ends."""
    if plain := _PLAIN.match(value, start) or _NAME.match(value, start):
        return plain.end()
    if value[start] == "\\":
        return min(start + 2, len(value))
    if value[start] == "'":
        return value.find("'", start + 1) + 1 or len(value)
    if not value.startswith(tuple(_CLOSERS), start):
        return start + 1
    awaited: list[str] = []
    position = start
    while position < len(value):
        char, pair = value[position], value[position : position + 2]
        quoted = awaited[-1:] == ['"']
        if awaited and char == awaited[-1]:
            awaited.pop()
            if not awaited:
                return position + 1
        elif char == "\\":
            position += 1
        elif pair in ("${", "$("):
            awaited.append(_CLOSERS[pair])
            position += 1
        elif char == "'" and not quoted:
            position = max(position, value.find("'", position + 1))
        elif char in '"`' or (char == "(" and awaited[-1:] == [")"]):
            awaited.append(_CLOSERS[char])
        position += 1
    return len(value)


def split(text: LocatedText) -> Iterator[LocatedText]:
    """Its words, as they are written."""
    value, start, position = text.value, 0, 0
    while position < len(value):
        end = _end(value, position)
        if value[position:end].isspace() or value[position:end] == "\\\n":
            if start < position:
                yield text.cut(start, position)
            start = end
        position = end
    if start < position:
        yield text.cut(start)


def expand(word: LocatedText, variables: Variables, *, quoted: bool = False) -> Values:
    """Each value that a word may have."""
    values: Values = [EMPTY]
    position = 0
    while position < len(word.value):
        is_literal = quoted and word.value[position] == "'"
        end = position + 1 if is_literal else _end(word.value, position)
        part = word.cut(position, end)
        values = joined(values, [part] if is_literal else _part(part, variables))
        position = end
    return values or [LocatedText.unknown(word.value)]


def _part(part: LocatedText, variables: Variables) -> Values:
    value = part.value
    if value.startswith(("'", '"')):
        inner = part.cut(1, max(1, len(value) - 1))
        return [inner] if value[0] == "'" else expand(inner, variables, quoted=True)
    if value.startswith("\\"):
        return [EMPTY if value == "\\\n" else part.cut(1)]
    if _NAME.fullmatch(value):
        return variables.get(value[1:])
    if value.startswith("${") and (match := _BRACED.fullmatch(value, 2, len(value) - 1)):
        return _braced(part, match, variables)
    return [LocatedText.unknown(value) if value.startswith(("${", "$(", "`")) else part]


def _braced(part: LocatedText, match: re.Match[str], variables: Variables) -> Values:
    values, how = variables.get(match["name"]), (match["how"] or "?")[-1]
    if how == "?":
        return values
    given = [each for each in values if each.value and each.is_known]
    if how == "+":
        return expand(part.group(match, "rest"), variables) if given else [EMPTY]
    if len(given) < len(values):
        default = expand(part.group(match, "rest"), variables)
        given += [each.assigned(match["name"], (), variables.gpus) for each in default]
        if how == "=":
            variables.set(match["name"], given)
    return distinct(given)


def commands(text: LocatedText, variables: Variables) -> Iterator[list[LocatedText]]:
    """Each list of arguments that a simple command may have."""
    choices = [
        [(value, _fields(word, value)) for value in expand(word, variables)] for word in split(text)
    ]
    for choice in islice(product(*choices), _MOST_COMMANDS):
        if can_meet(frozenset(arm for value, _ in choice for arm in value.arms)):
            yield [field for _, fields in choice for field in fields]


def _fields(word: LocatedText, value: LocatedText) -> list[LocatedText]:
    if word.value.endswith(("'", '"')) and not re.search(r'(\$@|@\]?\})"$', word.value):
        return [value]
    return [value.group(match, 0) for match in re.finditer(r"\S+", value.value)]
