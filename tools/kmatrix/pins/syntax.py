"""Find a syntax error in a build file.

The readers take what they can from any text. So an unclosed quote may hide a pin from them, and
only this check keeps that from looking like a file with no pin.
"""

import json
import re
import tomllib
from collections.abc import Iterable

import yaml

from kmatrix.pins import cmake, dockerfile, shell_syntax, workflow
from kmatrix.pins.text import LocatedText

_FETCHING_PROGRAM = re.compile(r"\b(git|pip[0-9.]*|uv|curl|wget)\b")
# Dev containers and editors allow comments and trailing commas in their JSON files.
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//.*|/\*(?s:.*?)\*/')
_STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\\n]|\\.)*")|,(?=\s*[]}])')


def first_error(
    name: str, kind: str, text: LocatedText, wanted: re.Pattern[str], *, is_sourced: bool
) -> str | None:
    """Return the cause and the place of a file's first syntax error, or None if it has none.

    `wanted` matches lower-case text that may pin a library. In any other file no error counts.
    In a script that `is_sourced`, any assignment may be a pin.
    """
    if is_sourced:
        wanted = re.compile(rf"{wanted.pattern}|(?m:^(export )?\w+=)")
    if not wanted.search(text.value.lower()):
        return None
    try:
        if kind == "json":
            json.loads(_strict_json(text.value))
        elif name.lower().endswith(".toml"):
            tomllib.loads(text.value)
        elif kind == "workflow":
            workflow.parse(text.value)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        return f"not valid YAML at line {mark.line + 1}" if mark else "not valid YAML"
    except ValueError as error:
        return str(error)

    if kind == "cmake":
        offset = cmake.unclosed_command(text)
    elif kind == "shell":
        offset = _shell_error([text], wanted)
    elif kind == "dockerfile":
        offset = _shell_error(dockerfile.shell_codes(text), wanted)
    elif kind == "workflow":
        offset = _shell_error(workflow.shell_codes(text), wanted)
    else:  # the other kinds are read line by line, so one error hides nothing else
        return None
    if offset is None:
        return None
    line = text.value.count("\n", 0, offset) + 1
    return f"a syntax error from line {line}"


def _shell_error(scripts: Iterable[LocatedText], wanted: re.Pattern[str]) -> int | None:
    """Return the offset of the first statement that does not parse and may fetch a library.

    The parser also stumbles over a few valid scripts, so the other statements are let pass.
    """
    for script in scripts:
        for statement in shell_syntax.unparsed_statements(script):
            if _FETCHING_PROGRAM.search(statement.value) or wanted.search(statement.value.lower()):
                return statement.pieces[0].start
    return None


def _strict_json(text: str) -> str:
    """Return a document without those departures from JSON that do its reader no harm."""
    text = re.sub(r"[\x00-\x09\x0b-\x1f]", " ", text)
    for pattern in (_STRING_OR_COMMENT, _STRING_OR_LAST_COMMA):
        text = pattern.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    return text
