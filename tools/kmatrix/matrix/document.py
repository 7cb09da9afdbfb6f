"""YAML as it was typed: every scalar is text, and every value remembers its line."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from kmatrix.errors import InputError, suggest

Place = tuple[str | int, ...]
_Model = TypeVar("_Model", bound=BaseModel)

MAX_BYTES = 4 * 1024**2
MAX_VALUES = 200_000
MAX_DEPTH = 32
MERGE = "tag:yaml.org,2002:merge"
_WIDE = {rb"\xff\xfe|[^\0]\0": "utf-16-le", rb"\xfe\xff|\0[^\0]": "utf-16-be"}
_COMMIT = re.compile(r"(https?://\S+/)?[0-9a-fA-F]{7,40}/?")
# What libyaml may read otherwise than PyYAML, which edit.py uses and every host has.
_AMBIGUOUS = re.compile(r"[^\n -~]|[!?%]|[|>][-+\d]*#")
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
    path: Path
    value: Any
    lines: Mapping[Place, int]

    @classmethod
    def read(cls, path: Path) -> "Document":
        try:
            return cls.parse(path.read_bytes(), path)
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}") from error

    @classmethod
    def parse(cls, content: bytes, path: Path) -> "Document":
        text = _decode(content, path)
        try:
            node = _compose(text)
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(error, text, path) from error
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            message = f"{path}:{line}: not valid YAML: the character U+{error.character:04X}"
            raise InputError(message, hint="delete it, and save the file as UTF-8") from error
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path}: not valid YAML: {error}") from error
        reader = _Reader(path)
        return cls(path, {} if node is None else reader.convert(node, ()), reader.lines)

    def where(self, *place: str | int) -> str:
        """`file:line` of a value, or of the nearest one around it."""
        while place and place not in self.lines:
            place = place[:-1]
        return f"{self.path}:{self.lines.get(place, 1)}"

    def error(self, place: Place, message: str, hint: str = "") -> InputError:
        return InputError(f"{self.where(*place)}: {message}", hint=hint)

    def validate(self, model: type[_Model]) -> _Model:
        try:
            return model.model_validate(self.value)
        except ValidationError as error:
            # A misspelt key also makes the right one missing; the misspelling is the cause.
            problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
            raise self._explain(model, problem) from None

    def _explain(self, model: type[BaseModel], problem: Mapping[str, Any]) -> InputError:
        place = tuple(part for part in problem["loc"] if part != "[key]")
        name = ".".join(map(str, place)) or "the file"
        if problem["type"] == "extra_forbidden":
            known = _keys_at(model.model_json_schema(), place[:-1])
            return self.error(place, f"unknown key {place[-1]!r}", suggest(str(place[-1]), known))
        if problem["type"] == "missing":
            owner = ".".join(map(str, place[:-1])) or "the file"
            return self.error(place, f"{owner} lacks the key {place[-1]!r}")
        if problem["type"] == "literal_error":
            expected = problem["ctx"]["expected"]
            return self.error(place, f"{name}: expected {expected}, not {problem['input']!r}")
        if problem["type"] == "model_type" and _COMMIT.fullmatch(str(problem["input"])):
            hint = f"write {{commit: {problem['input']}}}"
            return self.error(place, f"{name}: a commit needs its key", hint)
        text = _EXPECTED.get(problem["type"], problem["msg"].removeprefix("Value error, "))
        message, _, hint = text.partition("\n")
        return self.error(place, f"{name}: {message}", hint)


class _Libyaml(yaml.composer.Composer, yaml.resolver.Resolver):
    """Only its parser: its own composer overflows the C stack on deep nesting."""

    def __init__(self, text: str) -> None:
        yaml.composer.Composer.__init__(self)
        yaml.resolver.Resolver.__init__(self)
        parser = yaml.CSafeLoader(text)
        self.check_event, self.peek_event = parser.check_event, parser.peek_event
        self.get_event = parser.get_event


def _compose(text: str) -> yaml.Node | None:
    """By the faster parser where both give the same. Errors are always PyYAML's."""
    if yaml.__with_libyaml__ and not _AMBIGUOUS.search(text):
        with suppress(yaml.YAMLError):
            return _Libyaml(text).get_single_node()
    node: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    return node


def _keys_at(schema: dict[str, Any], place: Place) -> list[str]:
    def expand(node: dict[str, Any]) -> list[dict[str, Any]]:
        if "$ref" in node:
            return expand(schema["$defs"][node["$ref"].rpartition("/")[2]])
        return [leaf for option in node.get("anyOf", ()) for leaf in expand(option)] or [node]

    def step(node: dict[str, Any], part: str | int) -> Any:
        if isinstance(part, int):
            return node.get("items")
        return node.get("properties", {}).get(part) or node.get("additionalProperties")

    nodes = expand(schema)
    for part in place:
        nodes = [leaf for node in nodes if (child := step(node, part)) for leaf in expand(child)]
    return [key for node in nodes for key in node.get("properties", ())]


def encoding_of(content: bytes) -> str:
    """As YAML has it: by the byte order mark, or by the first character's zero byte."""
    return next((name for start, name in _WIDE.items() if re.match(start, content)), "utf-8")


def _decode(content: bytes, path: Path) -> str:
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: larger than {MAX_BYTES // 1024**2} MiB")
    try:
        return content.decode(encoding_of(content)).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8 text", hint="save it as UTF-8") from error


def _syntax_error(error: yaml.MarkedYAMLError, text: str, path: Path) -> InputError:
    mark = error.problem_mark or error.context_mark
    index = mark.line if mark else 0
    line = "".join(text.splitlines()[index : index + 1])
    hint = ""
    if "\t" in line:
        hint = "this line holds a tab; YAML needs spaces"
    elif "\xa0" in text:
        number = text.count("\n", 0, text.index("\xa0")) + 1
        hint = f"line {number} holds a no-break space; YAML needs a plain one"
    elif line.startswith("```"):
        hint = "remove the ``` lines that came with it from Markdown"
    elif "alias" in f"{error.context} {error.problem}":
        hint = 'quote a value that starts with a star: "*-debian"'
    elif error.context and error.context_mark:
        hint = f"{error.context}, which starts on line {error.context_mark.line + 1}"
    return InputError(f"{path}:{index + 1}: not valid YAML: {error.problem}", hint=hint)


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[Place, int] = {}
        self.visits = 0

    def fail(self, node: yaml.Node, message: str, hint: str = "") -> InputError:
        return InputError(f"{self.path}:{node.start_mark.line + 1}: {message}", hint=hint)

    def visit(self, node: yaml.Node, depth: int) -> None:
        self.visits += 1
        if self.visits > MAX_VALUES or depth > MAX_DEPTH:
            limits = f"{MAX_VALUES} values or {MAX_DEPTH} levels"
            raise self.fail(node, f"with its aliases expanded, the file passes {limits}")

    def convert(self, node: yaml.Node, place: Place) -> Any:
        self.visit(node, len(place))
        self.lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            result = {}
            for name, (key, value) in self.entries(node, len(place)).items():
                self.lines[(*place, name)] = key.start_mark.line + 1
                result[name] = self.convert(value, (*place, name))
            return result
        if re.search(r"[\0\ud800-\udfff]", node.value):
            raise self.fail(node, "this escape is not a character that text can hold")
        return node.value

    def entries(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's keys and values, with `<<` merged in."""
        self.visit(node, depth)
        if not isinstance(node, yaml.MappingNode):
            raise self.fail(node, "only a mapping can be merged with <<")
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.fail(key, "a key must be plain text")
            if key.tag == MERGE:
                for other in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self.entries(other, depth + 1) | merged
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                hint = f"it is first set on line {first}; rename or remove one"
                raise self.fail(key, f"the key {key.value!r} is repeated", hint)
            else:
                own[key.value] = (key, value)
        return merged | own
