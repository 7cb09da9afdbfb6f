"""CMake's FetchContent, ExternalProject and CPM, with `set` and `if` followed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from kmatrix.pins.text import EMPTY, Arm, LocatedText, Values, Variables, joined
from kmatrix.pins.uses import PinUse, in_requirement

_TOKEN = re.compile(
    r"""\#\[(=*)\[.*?\]\1\] | \#[^\n]*
      | "(?P<quoted>(?:[^"\\]|\\.)*)" | \[(=*)\[(?P<bracket>.*?)\]\3\]
      | (?P<paren>[()]) | (?P<bare>[^\s()"\#]+)""",
    re.VERBOSE | re.DOTALL,
)
_VARIABLE = re.compile(r"\$(ENV)?\{([^{}]*)\}")


def _commands(file: LocatedText) -> Iterator[tuple[LocatedText, list[LocatedText]]]:
    name, depth = EMPTY, 0
    arguments: list[LocatedText] = []
    for token in _TOKEN.finditer(file.value):
        if token["paren"]:
            depth = max(0, depth + (1 if token["paren"] == "(" else -1))
            if not depth:
                yield name, arguments
                arguments = []
        elif kind := next((k for k in ("quoted", "bracket", "bare") if token[k] is not None), None):
            if depth:
                arguments.append(file.group(token, kind))
            else:
                name = file.group(token, kind)


def _expand(argument: LocatedText, variables: Variables) -> Values:
    values: Values = [EMPTY]
    position = 0
    for match in _VARIABLE.finditer(argument.value):
        inner = [LocatedText.unknown(match[2])] if match[1] else variables.get(match[2])
        values = joined(joined(values, [argument.cut(position, match.start())]), inner)
        position = match.end()
    return joined(values, [argument.cut(position)])


def read(file: LocatedText, elsewhere: Variables) -> tuple[list[PinUse], Variables]:
    """`elsewhere` is what other files set, any of which may include this one."""
    variables = Variables(elsewhere.values)
    uses: list[PinUse] = []
    own: set[str] = set()
    for name, arguments in _commands(file):
        command, condition = name.value.lower(), " ".join(each.value for each in arguments)
        arms = variables.arms
        if command == "if":
            variables.arms = (*arms, Arm.under(name, 0, condition))
        elif command in ("elseif", "else") and arms:
            arm = Arm.under(name, arms[-1].number + 1, condition if command == "elseif" else "")
            variables.arms = (*arms[:-1], arm._replace(choice=arms[-1].choice))
        elif command == "endif":
            variables.arms = arms[:-1]
        elif command == "set" and arguments[1:]:
            values = _expand(arguments[1], variables)
            if (variable := arguments[0].value) not in own:
                variables.values.pop(variable, None)
            own.add(variable)
            variables.set(variable, values)
        elif command != "message":
            uses += _fetches(name, arguments, variables)
    return uses, Variables({name: variables.values[name] for name in own})


def _fetches(
    name: LocatedText, arguments: Sequence[LocatedText], variables: Variables
) -> Iterator[PinUse]:
    given = {key.value: value for key, value in pairwise(arguments)}

    def values(key: str) -> Values:
        return _expand(given[key], variables) if key in given else []

    shallow = any(
        each.value.upper() in ("1", "ON", "TRUE", "YES") for each in values("GIT_SHALLOW")
    )
    needs_name = "`GIT_SHALLOW`" if shallow else ""
    for url in (*values("GIT_REPOSITORY"), *values("GITHUB_REPOSITORY")):
        for ref in values("GIT_TAG") or [EMPTY]:
            if url.goes_with(ref):
                yield PinUse("git", url, ref, name.span, variables.scope, needs_name)
    tied = "`URL_HASH`" if given.keys() & {"URL_HASH", "URL_MD5"} else ""
    for url in values("URL"):
        yield from (replace(use, tied=tied) for use in in_requirement(url, variables.scope))
