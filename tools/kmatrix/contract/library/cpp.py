"""pybind11 bindings, torch schemas and enums in one C++ file, read with tree-sitter."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

from kmatrix.contract.library.signature import EITHER, KEYWORD, POSITIONAL, STAR, STARS, Parameter

# Only these places are looked at in the syntax tree, which says whether they are code at all.
_PLACES = re.compile(
    rb"\.\s*(def\w*|value|attr)\s*\(|\b(class_|enum_|native_enum|enum)\b|#\s*(define)"
)
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "|": operator.or_,
    "&": operator.and_,
    "<<": lambda a, b: a << min(max(b, 0), 64),
}
_SPELLINGS = {
    "true": "True",
    "false": "False",
    "nullopt": "None",
    "nullptr": "None",
    "none()": "None",
}


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_cpp.language()))


def read_cpp(data: bytes) -> dict[str, Any]:
    """`bound` has rows of dotted name, kind, line and details; `enums` has C++ enums by name."""
    found: dict[str, Any] = {"bound": [], "enums": {}}
    _CppReader(data, 1, found).read()
    return found


class _CppReader:
    def __init__(self, data: bytes, first_line: int, found: dict[str, Any]) -> None:
        self._data = data
        self._first_line = first_line
        self._found = found
        self._root = _parser().parse(data).root_node
        self._scopes: dict[str, str] = {}  # variables that hold a submodule, class or enum

    def read(self) -> None:
        for match in _PLACES.finditer(self._data):
            start, end = match.span(match.lastindex or 0)
            node = self._root.descendant_for_byte_range(start, end)
            if node is None or node.parent is None:
                continue
            if node.type == "#define":
                self._macro(node.parent)
            elif node.type == "enum" and node.parent.type == "enum_specifier":
                self._enum(node.parent)
            elif node.type == "field_identifier" and (call := node.parent.parent):
                self._method(call, _text(node))
            elif match[2] and node.parent.type in ("template_function", "template_type"):
                self._type(node.parent, "class" if match[2] == b"class_" else "enum")

    def _line(self, node: Node) -> int:
        return self._first_line + self._data.count(b"\n", 0, node.start_byte)

    def _add(self, scope: str, name: str, kind: str, node: Node, details: Any = None) -> None:
        self._found["bound"].append(
            [f"{scope}.{name}".lstrip("."), kind, self._line(node), details]
        )

    def _macro(self, node: Node) -> None:
        """The grammar keeps a macro's body as text, so it is parsed as a function's."""
        head = node.child_by_field_name("parameters") or node.child_by_field_name("name")
        body = re.compile(rb"(?:.*\\\r?\n)*.*").match(self._data, head.end_byte) if head else None
        if head and body and _PLACES.search(body[0]) and b"#define" not in body[0]:
            code = b"void f() {" + re.sub(rb"\\\r?\n", b"\n", body[0]) + b"\n;}"
            _CppReader(code, self._line(head), self._found).read()

    def _enum(self, node: Node) -> None:
        name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
        members: dict[str, int | None] = {}
        following: int | None = 0
        for member in body.named_children if name and body else ():
            if member.type == "enumerator":
                given = member.child_by_field_name("value")
                value = _integer(given, members) if given else following
                members[_text(member.child_by_field_name("name"))] = value
                following = None if value is None else value + 1
            elif member.type != "comment":
                following = None  # under `#if`, later members cannot be counted
        if members:
            self._found["enums"][_text(name)] = [self._line(node), members]

    def _type(self, template: Node, kind: str) -> None:
        """`class_<T>(m, "Name")`, as an expression or as a variable's declaration."""
        node = template.parent
        while node and node.type == "qualified_identifier":
            node = node.parent
        if node and node.type == "declaration":
            node = node.child_by_field_name("declarator")
        arguments = _arguments(node) if node else []
        if node and len(arguments) > 1 and (name := _string(arguments[1])):
            cpp_name = re.findall(r"\w+", _text(template).partition("<")[2].partition(",")[0])
            self._declare(self._scope(arguments[0]), name, kind, node, cpp_name[-1:])

    def _declare(self, scope: str, name: str, kind: str, node: Node, details: Any = None) -> None:
        self._add(scope, name, kind, node, details)
        self._scopes[str(node.id)] = path = f"{scope}.{name}".lstrip(".")
        holder = node if node.type == "init_declarator" else node.parent
        if holder and holder.type == "init_declarator":
            self._scopes[_text(holder.child_by_field_name("declarator")).lstrip("& ")] = path

    def _scope(self, node: Node | None) -> str:
        """What a chain of calls binds into; "" for the extension module itself."""
        while node and node.type == "call_expression" and str(node.id) not in self._scopes:
            function = node.child_by_field_name("function")
            node = function.child_by_field_name("argument") if function else None
        return self._scopes.get(str(node.id), self._scopes.get(_text(node), "")) if node else ""

    def _method(self, call: Node, method: str) -> None:
        function, arguments = call.child_by_field_name("function"), _arguments(call)
        if call.type != "call_expression" or not function or not arguments:
            return
        scope, name = self._scope(function.child_by_field_name("argument")), _string(arguments[0])
        if method == "def" and re.search(r"\binit\b", _text(arguments[0])) and not name:
            self._add(scope, "__init__", "def", arguments[0], _declared(arguments[1:]))
        elif schema := re.fullmatch(r"(?:\w+::)?(\w+)[\w.]*\((.*?)\)\s*->.*", name, re.DOTALL):
            self._add("", schema[1], "op", arguments[0], schema[2])
        elif not name.isidentifier():
            return
        elif method == "def_submodule":
            self._declare(scope, name, "module", call)
        elif method in ("def", "def_static"):
            self._add(scope, name, "def", arguments[0], self._parameters(arguments[1:], scope))
        elif method == "value" and len(arguments) > 1:
            self._add(scope, name, "member", arguments[0], _text(arguments[1]).rpartition(":")[2])
        elif method == "attr":
            self._attribute(scope, name, call)
        elif method != "value":
            self._add(scope, name, "value", arguments[0])

    def _attribute(self, scope: str, name: str, call: Node) -> None:
        parent = call.parent
        if parent and parent.type == "assignment_expression" and parent.children[0] == call:
            other = re.fullmatch(r'\w+\.attr\("(\w+)"\)', _text(parent.children[-1]))
            self._add(scope, name, "alias" if other else "value", call, other and other[1])

    def _parameters(self, arguments: list[Node], scope: str) -> list[Parameter] | None:
        """Without `py::arg` a function takes no keywords, and as many values as C++ declares."""
        if declared := _declared(arguments[1:]):
            return declared
        types = self._cpp_parameters(arguments[0]) if arguments else None
        if types is None or scope:
            return [Parameter("args", STAR)]
        stars = {"args": STAR, "kwargs": STARS}
        kinds = (re.search(r"\b(?:py|pybind11)::(args|kwargs)\b", text) for text in types)
        names = (re.findall(r"\w+", text.partition("=")[0])[-1:] or ["arg"] for text in types)
        return [
            Parameter(name[0], stars[kind[1]] if kind else POSITIONAL)
            for name, kind in zip(names, kinds, strict=True)
        ]

    def _cpp_parameters(self, function: Node) -> list[str] | None:
        if function.type == "lambda_expression":
            declarator = function.child_by_field_name("declarator")
            return _parameter_texts(declarator) if declarator else []
        name = re.fullmatch(r"&?\s*(?:\w+::)*(\w+)", _text(function))
        lists = list(self._declarations(name[1])) if name else []
        return lists[0] if len({len(found) for found in lists}) == 1 else None

    def _declarations(self, name: str) -> Iterator[list[str]]:
        for match in re.finditer(rb"\b(%s)\s*\(" % name.encode(), self._data):
            node = self._root.descendant_for_byte_range(*match.span(1))
            if node and node.parent and node.parent.type == "function_declarator":
                yield _parameter_texts(node.parent)


def _text(node: Node | None) -> str:
    return node.text.decode(errors="replace") if node and node.text else ""


def _arguments(call: Node) -> list[Node]:
    listed = call.child_by_field_name("arguments") or call.child_by_field_name("value")
    return [node for node in listed.named_children if node.type != "comment"] if listed else []


def _string(node: Node) -> str:
    if node.type == "concatenated_string":
        return "".join(map(_string, node.named_children))
    return _text(node)[1:-1] if node.type == "string_literal" else ""


def _parameter_texts(declarator: Node) -> list[str]:
    listed = declarator.child_by_field_name("parameters")
    nodes = listed.named_children if listed else []
    return [_text(node) for node in nodes if node.type != "comment" and _text(node) != "void"]


def _declared(extras: list[Node]) -> list[Parameter] | None:
    """The parameters that `py::arg("x") = 1` and `"x"_a` declare."""
    parameters: list[Parameter] = []
    kind = EITHER
    for node in extras:
        is_assignment = node.type == "assignment_expression"
        text = _text(node.children[0] if is_assignment else node)
        if named := re.match(r'(?:\w+::)*arg(_v)?\s*\(\s*"(\w+)"|"(\w+)"_a\b', text):
            default = _default(_text(node.children[-1])) if is_assignment or named[1] else None
            parameters.append(Parameter(named[2] or named[3], kind, default))
        elif text.endswith("kw_only()"):
            kind = KEYWORD
        elif text.endswith("pos_only()"):
            parameters = [parameter._replace(kind=POSITIONAL) for parameter in parameters]
    return parameters or None


def _default(text: str) -> str:
    """A default as Python would spell it, so that moving a function to C++ changes nothing."""
    text = re.sub(r"\s+", " ", text)
    if spelled := _SPELLINGS.get(text.rpartition("::")[2]):
        return spelled
    try:
        return repr(ast.literal_eval(re.sub(r"(?<=[\d.])[fFuUlL]+$", "", text)))
    except (ValueError, SyntaxError, TypeError):
        return text


def _integer(node: Node, earlier: dict[str, int | None]) -> int | None:
    parts = [child for child in node.named_children if child.type != "comment"]
    if node.type == "number_literal":
        digits = re.sub(r"['uUlL]", "", _text(node))
        try:
            return int(digits, 8 if re.fullmatch(r"-?0\d+", digits) else 0)
        except ValueError:
            return None
    if node.type in ("identifier", "qualified_identifier"):
        return earlier.get(_text(node).rpartition(":")[2])
    values = [value for part in parts if (value := _integer(part, earlier)) is not None]
    sign = _text(node.child_by_field_name("operator"))
    if node.type == "unary_expression":
        values = [0, *values]
    elif node.type == "parenthesized_expression":
        return values[0] if values else None
    return _OPERATORS[sign](*values) if len(values) == 2 and sign in _OPERATORS else None
