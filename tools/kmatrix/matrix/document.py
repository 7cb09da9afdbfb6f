"""Read a YAML file as it was typed: every scalar is text, and every value remembers its line.

YAML's own typing would turn the commit 0123456 into a number, and the version 3.10 into 3.1.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from kmatrix.errors import InputError, suggest
from kmatrix.files import MAX_YAML_BYTES, read_limited

Place = tuple[str | int, ...]  # the keys and list indexes that lead to a value
Entries = dict[str, tuple[yaml.Node, yaml.Node]]  # a mapping's key and value nodes, by key
_Model = TypeVar("_Model", bound=BaseModel)

MAX_VALUES = 200_000
MAX_DEPTH = 32
MERGE = "tag:yaml.org,2002:merge"  # the tag of the key `<<`

_COMMIT = re.compile(r"(https?://\S+/)?[0-9a-fA-F]{7,40}/?")
# Our wording for those of pydantic's errors whose own speaks of Python's types.
_EXPECTED = {
    "string_type": "expected one value here, not a list or a mapping",
    "dict_type": "expected `key: value` lines here",
    "model_type": "expected `key: value` lines here",
    "tuple_type": "expected a list here",
    "bool_parsing": "expected true or false",
    "int_parsing": "expected a whole number",
    "too_short": "must not be empty",
}


@dataclass(frozen=True)
class Document:
    """The content of a YAML file, which can report an error at the line of any of its values."""

    path: Path
    value: Any  # nested dicts and lists of strings
    lines: Mapping[Place, int]

    @classmethod
    def read(cls, path: Path) -> "Document":
        """Read a file. Raise InputError if it is unreadable or not valid YAML."""
        try:
            return cls.parse(read_limited(path, MAX_YAML_BYTES), path)
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}") from error

    @classmethod
    def parse(cls, content: bytes, path: Path) -> "Document":
        """Parse UTF-8, or UTF-16 with a byte order mark. `path` is only for messages."""
        try:
            node = yaml.compose(content, _Loader)
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(error, path) from error
        except yaml.reader.ReaderError as error:
            line = content.count(b"\n", 0, error.position) + 1
            raise InputError(f"{path}:{line}: not UTF-8 text", hint="save it as UTF-8") from error
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path}: not valid YAML: {error}") from error
        converter = _NodeConverter(path)
        value = {} if node is None else converter.convert(node, ())
        return cls(path, value, converter.lines)

    def where(self, *place: str | int) -> str:
        """Return `file:line` of a value, or if it is absent, of the nearest one around it."""
        while place and place not in self.lines:
            place = place[:-1]
        return f"{self.path}:{self.lines.get(place, 1)}"

    def error(self, place: Place, message: str, hint: str = "") -> InputError:
        """Return an error whose message starts with the file and line of a value."""
        return InputError(f"{self.where(*place)}: {message}", hint=hint)

    def validate(self, model: type[_Model]) -> _Model:
        """Return the content as a pydantic model. Raise InputError for its first mistake."""
        try:
            return model.model_validate(self.value)
        except ValidationError as error:
            # A misspelt key also makes the right one missing; the misspelling is the cause.
            problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
            raise self._explain(model, problem) from None

    def _explain(self, model: type[BaseModel], problem: Mapping[str, Any]) -> InputError:
        """Turn one of pydantic's errors into ours, in the words of someone who writes YAML."""
        place = tuple(part for part in problem["loc"] if part != "[key]")
        kind, given, name = problem["type"], problem["input"], _dotted(place)
        if kind == "extra_forbidden":
            known = _keys_at(model.model_json_schema(), place[:-1])
            return self.error(place, f"unknown key {place[-1]!r}", suggest(str(place[-1]), known))
        if kind == "missing":
            return self.error(place, f"{_dotted(place[:-1])} lacks the key {place[-1]!r}")
        if kind == "literal_error":
            expected = problem["ctx"]["expected"]
            return self.error(place, f"{name}: expected {expected}, not {given!r}")
        if kind == "model_type" and _COMMIT.fullmatch(str(given)):
            hint = f"write {{commit: {given}}}"
            return self.error(place, f"{name}: a commit needs its key", hint)
        text = _EXPECTED.get(kind, problem["msg"].removeprefix("Value error, "))
        message, _, hint = text.partition("\n")
        return self.error(place, f"{name}: {message}", hint)


def _dotted(place: Place) -> str:
    return ".".join(map(str, place)) or "the file"


def _keys_at(schema: dict[str, Any], place: Place) -> list[str]:
    """Return the keys that a JSON Schema allows in the mapping at `place`."""

    def alternatives(node: dict[str, Any]) -> list[dict[str, Any]]:
        if "$ref" in node:
            return alternatives(schema["$defs"][node["$ref"].rpartition("/")[2]])
        if "anyOf" in node:
            return [each for option in node["anyOf"] for each in alternatives(option)]
        return [node]

    def child(node: dict[str, Any], part: str | int) -> Any:
        if isinstance(part, int):
            return node.get("items")
        return node.get("properties", {}).get(part) or node.get("additionalProperties")

    nodes = alternatives(schema)
    for part in place:
        children = [child(node, part) for node in nodes]
        nodes = [each for node in children if node for each in alternatives(node)]
    return [key for node in nodes for key in node.get("properties", ())]


class _Loader(yaml.SafeLoader):
    """PyYAML's loader, which here also gives the line of a character that YAML forbids."""

    def check_printable(self, data: str) -> None:
        if match := self.NON_PRINTABLE.search(data):
            index = match.start()
            mark = yaml.Mark("", index, data.count("\n", 0, index), 0, data, index)
            problem = f"the character U+{ord(match[0]):04X}"
            hint = "delete it, and save the file as UTF-8"
            if match[0] == "\0":
                hint = "this may be UTF-16 with no byte order mark; save the file as UTF-8"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark, note=hint)


def _syntax_error(error: yaml.MarkedYAMLError, path: Path) -> InputError:
    """Return our error for one of PyYAML's, with a hint if the cause is a common one."""
    mark = error.problem_mark or error.context_mark
    number = mark.line + 1 if mark else 1
    text = (mark.buffer or "").removeprefix("\ufeff") if mark else ""
    line = "".join(text.splitlines()[number - 1 : number])
    hint = ""
    if error.note:
        hint = error.note
    elif "\t" in line:
        hint = "this line holds a tab; YAML needs spaces"
    elif "\xa0" in text:  # the error that it causes often shows up only on a later line
        first = text.count("\n", 0, text.index("\xa0")) + 1
        hint = f"line {first} holds a no-break space; YAML needs a plain one"
    elif line.startswith("```"):
        hint = "remove the ``` lines that came with it from Markdown"
    elif "alias" in f"{error.context} {error.problem}":
        hint = 'quote a value that starts with a star: "*-debian"'
    elif error.context and error.context_mark:
        hint = f"{error.context}, which starts on line {error.context_mark.line + 1}"
    return InputError(f"{path}:{number}: not valid YAML: {error.problem}", hint=hint)


class _NodeConverter:
    """Turns PyYAML's nodes into dicts, lists and strings, and notes the line of each."""

    def __init__(self, path: Path) -> None:
        self.lines: dict[Place, int] = {}
        self._path = path
        self._visits = 0

    def convert(self, node: yaml.Node, place: Place) -> Any:
        """Return the value of the node at `place`, with its aliases expanded."""
        self._count(node, len(place))
        self.lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            result = {}
            for name, (key, value) in self._entries(node, len(place)).items():
                self.lines[(*place, name)] = key.start_mark.line + 1
                result[name] = self.convert(value, (*place, name))
            return result
        if re.search(r"[\0\ud800-\udfff]", node.value):
            raise self._error(node, "this escape is not a character that text can hold")
        return node.value

    def _entries(self, node: yaml.Node, depth: int) -> Entries:
        """Return a mapping's entries, with those that `<<` merges in. Its own take precedence."""
        self._count(node, depth)
        if not isinstance(node, yaml.MappingNode):
            raise self._error(node, "only a mapping can be merged with <<")
        own: Entries = {}
        merged: Entries = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be plain text")
            if key.tag == MERGE:
                others = value.value if isinstance(value, yaml.SequenceNode) else [value]
                for other in others:
                    merged = self._entries(other, depth + 1) | merged  # the earlier one wins
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                hint = f"it is first set on line {first}; rename or remove one"
                raise self._error(key, f"the key {key.value!r} is repeated", hint)
            else:
                own[key.value] = (key, value)
        return merged | own

    def _count(self, node: yaml.Node, depth: int) -> None:
        """Enforce the limits, since aliases can make a short file huge or endless."""
        self._visits += 1
        if self._visits > MAX_VALUES or depth > MAX_DEPTH:
            limits = f"{MAX_VALUES} values or {MAX_DEPTH} levels"
            raise self._error(node, f"with its aliases expanded, the file passes {limits}")

    def _error(self, node: yaml.Node, message: str, hint: str = "") -> InputError:
        return InputError(f"{self._path}:{node.start_mark.line + 1}: {message}", hint=hint)
