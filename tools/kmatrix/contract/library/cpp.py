"""Read the pybind11 bindings, torch schemas and enums of one C++ file, with tree-sitter.

The file is not preprocessed, so its syntax tree may have errors anywhere. Any node may be absent.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypedDict

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

from kmatrix.contract.library.signature import (
    KEYWORD_ONLY,
    POSITIONAL_ONLY,
    POSITIONAL_OR_KEYWORD,
    VAR_KEYWORD,
    VAR_POSITIONAL,
    Parameter,
)

# Walking the whole tree is slow. So this finds candidates, and the tree says if they are code.
_CANDIDATE = re.compile(
    rb"\.\s*(def\w*|value|attr)\s*\(|\b(?P<template>class_|enum_|native_enum|enum)\b|#\s*(define)"
)
_CONTINUED_LINE = re.compile(rb"(?:.*\\\r?\n)*.*")
_SCHEMA = re.compile(r"(?:\w+::)?(?P<name>\w+)[\w.]*\((?P<parameters>.*?)\)\s*->.*", re.DOTALL)
# `py::arg("x")`, `py::arg_v("x", 1)` or `"x"_a`.
_NAMED_ARGUMENT = re.compile(
    r'(?:\w+::)*arg(?P<with_value>_v)?\s*\(\s*"(?P<name>\w+)"|"(?P<literal>\w+)"_a\b'
)
_VARIADIC_TYPE = re.compile(r"\b(?:py|pybind11)::(args|kwargs)\b")
_VARIADIC_KINDS = {"args": VAR_POSITIONAL, "kwargs": VAR_KEYWORD}
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "|": operator.or_,
    "&": operator.and_,
    "<<": lambda a, b: a << min(max(b, 0), 64),  # bounded, so that no input takes all memory
}
_PYTHON_SPELLINGS = {
    "true": "True",
    "false": "False",
    "nullopt": "None",
    "nullptr": "None",
    "none()": "None",
}


class CppSummary(TypedDict):
    """What one C++ file binds and defines.

    A binding is a dotted name, a kind, a line, and details that depend on the kind:

    - "def": the function's parameters, or None if they are unknown
    - "op": the text of the parameters in a torch schema
    - "class" and "enum": the name of the C++ type
    - "member": the name of the C++ enumerator
    - "alias": the name that it stands for
    - "module" and "value": None
    """

    bindings: list[tuple[str, str, int, Any]]
    enums: dict[str, tuple[int, dict[str, int | None]]]  # by C++ name, the line and the numbers


def read_cpp(data: bytes) -> CppSummary:
    """Return what a C++ file binds, and the enums that it defines."""
    summary: CppSummary = {"bindings": [], "enums": {}}
    _CppReader(data, 1, summary).read()
    return summary


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_cpp.language()))


class _CppReader:
    """Adds to a summary what is in a file, or in a macro's body that starts on `first_line`."""

    def __init__(self, data: bytes, first_line: int, summary: CppSummary) -> None:
        self._data = data
        self._first_line = first_line
        self._summary = summary
        self._root = _parser().parse(data).root_node
        # The dotted name of each submodule, class and enum, by the node that makes it, and by the
        # variable that holds it.
        self._scopes_by_node: dict[int, str] = {}
        self._scopes_by_variable: dict[str, str] = {}

    def read(self) -> None:
        for match in _CANDIDATE.finditer(self._data):
            start, end = match.span(match.lastindex or 0)
            node = self._root.descendant_for_byte_range(start, end)
            parent = node.parent if node else None
            if node is None or parent is None:
                continue
            if node.type == "#define":
                self._read_macro(parent)
            elif node.type == "enum" and parent.type == "enum_specifier":
                self._read_enum(parent)
            elif node.type == "field_identifier" and parent.parent:
                self._read_method_call(parent.parent, _text(node))
            elif match["template"] and parent.type in ("template_function", "template_type"):
                self._read_bound_type(parent, "class" if match["template"] == b"class_" else "enum")

    def _read_macro(self, node: Node) -> None:
        """Read a macro's body, which the grammar keeps as text, by parsing it as a function's."""
        head = node.child_by_field_name("parameters") or node.child_by_field_name("name")
        body = _CONTINUED_LINE.match(self._data, head.end_byte) if head else None
        if head and body and _CANDIDATE.search(body[0]) and b"#define" not in body[0]:
            code = b"void f() {" + re.sub(rb"\\\r?\n", b"\n", body[0]) + b"\n;}"
            _CppReader(code, self._line(head), self._summary).read()

    def _read_enum(self, node: Node) -> None:
        """Read the definition of a C++ enum."""
        name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
        if name is None or body is None:
            return
        numbers: dict[str, int | None] = {}
        next_number: int | None = 0
        for member in body.named_children:
            if member.type == "enumerator":
                given = member.child_by_field_name("value")
                number = _integer(given, numbers) if given else next_number
                numbers[_text(member.child_by_field_name("name"))] = number
                next_number = None if number is None else number + 1
            elif member.type != "comment":
                next_number = None  # after an `#if`, members cannot be counted
        if numbers:
            self._summary["enums"][_text(name)] = self._line(node), numbers

    def _read_bound_type(self, template: Node, kind: str) -> None:
        """Read `class_<T>(m, "Name")` or `enum_<T>(...)`, as an expression or a declaration."""
        node = template.parent
        while node and node.type == "qualified_identifier":
            node = node.parent
        if node and node.type == "declaration":
            node = node.child_by_field_name("declarator")
        arguments = _arguments(node) if node else []
        name = _string(arguments[1]) if len(arguments) > 1 else ""
        if node and name:
            first_type = _text(template).partition("<")[2].partition(",")[0]
            words = re.findall(r"\w+", first_type)
            cpp_name = words[-1] if words else ""
            self._add_scope(self._scope_of(arguments[0]), name, kind, node, cpp_name)

    def _read_method_call(self, call: Node, method: str) -> None:
        """Read a call of `.def`, `.def_*`, `.value` or `.attr`."""
        function, arguments = call.child_by_field_name("function"), _arguments(call)
        if call.type != "call_expression" or not function or not arguments:
            return
        first, *rest = arguments
        scope = self._scope_of(function.child_by_field_name("argument"))
        name = _string(first)
        schema = _SCHEMA.fullmatch(name)
        if method == "def" and not name and re.search(r"\binit\b", _text(first)):
            self._add(scope, "__init__", "def", first, _named_parameters(rest))
        elif schema:
            self._add("", schema["name"], "op", first, schema["parameters"])
        elif not name.isidentifier():
            return
        elif method == "def_submodule":
            self._add_scope(scope, name, "module", call)
        elif method in ("def", "def_static"):
            self._add(scope, name, "def", first, self._parameters(rest, scope))
        elif method == "attr":
            self._read_attribute(scope, name, call)
        elif method != "value":  # `def_readonly`, `def_property` and the like
            self._add(scope, name, "value", first)
        elif rest:
            self._add(scope, name, "member", first, _text(rest[0]).rpartition(":")[2])

    def _read_attribute(self, scope: str, name: str, call: Node) -> None:
        """Read `m.attr("name") = value`, where the value may be `m.attr("other")`."""
        parent = call.parent
        if parent and parent.type == "assignment_expression" and parent.children[0] == call:
            other = re.fullmatch(r'\w+\.attr\("(\w+)"\)', _text(parent.children[-1]))
            if other:
                self._add(scope, name, "alias", call, other[1])
            else:
                self._add(scope, name, "value", call)

    def _add(self, scope: str, name: str, kind: str, node: Node, details: Any = None) -> None:
        path = f"{scope}.{name}".lstrip(".")
        self._summary["bindings"].append((path, kind, self._line(node), details))

    def _add_scope(self, scope: str, name: str, kind: str, node: Node, details: Any = None) -> None:
        """Add a submodule, class or enum, and remember it for the calls that bind into it."""
        self._add(scope, name, kind, node, details)
        path = f"{scope}.{name}".lstrip(".")
        self._scopes_by_node[node.id] = path
        declarator = node if node.type == "init_declarator" else node.parent
        if declarator and declarator.type == "init_declarator":
            variable = _text(declarator.child_by_field_name("declarator")).lstrip("& ")
            self._scopes_by_variable[variable] = path

    def _scope_of(self, node: Node | None) -> str:
        """Return what a variable or a chain of calls binds into, or "" for the module itself."""
        while node and node.type == "call_expression" and node.id not in self._scopes_by_node:
            function = node.child_by_field_name("function")
            node = function.child_by_field_name("argument") if function else None
        if node is None:
            return ""
        return self._scopes_by_node.get(node.id, self._scopes_by_variable.get(_text(node), ""))

    def _line(self, node: Node) -> int:
        return self._first_line + self._data.count(b"\n", 0, node.start_byte)

    def _parameters(self, arguments: list[Node], scope: str) -> list[Parameter]:
        """Return the parameters of `.def("name", function, ...)`, from what follows the name.

        Without `py::arg`, a function takes no keywords, and as many values as C++ declares.
        """
        named = _named_parameters(arguments[1:])
        if named:
            return named
        declarations = self._cpp_parameters(arguments[0]) if arguments else None
        # Inside a class, the first of them may or may not be `self`.
        if declarations is None or scope:
            return [Parameter("args", VAR_POSITIONAL)]
        return [_unnamed_parameter(text) for text in declarations]

    def _cpp_parameters(self, function: Node) -> list[str] | None:
        """Return the declared parameters of a lambda or of a function in this file, if known."""
        if function.type == "lambda_expression":
            declarator = function.child_by_field_name("declarator")
            return _parameter_texts(declarator) if declarator else []
        name = re.fullmatch(r"&?\s*(?:\w+::)*(\w+)", _text(function))
        overloads = list(self._declarations(name[1])) if name else []
        counts = {len(parameters) for parameters in overloads}
        return overloads[0] if len(counts) == 1 else None

    def _declarations(self, name: str) -> Iterator[list[str]]:
        """Yield the parameters of each declaration of a function."""
        for match in re.finditer(rb"\b(%s)\s*\(" % name.encode(), self._data):
            node = self._root.descendant_for_byte_range(*match.span(1))
            if node and node.parent and node.parent.type == "function_declarator":
                yield _parameter_texts(node.parent)


def _text(node: Node | None) -> str:
    return node.text.decode(errors="replace") if node and node.text else ""


def _children(node: Node | None) -> list[Node]:
    """Return a node's children, without punctuation and comments."""
    return [child for child in node.named_children if child.type != "comment"] if node else []


def _arguments(node: Node) -> list[Node]:
    """Return the arguments of a call, or of a declaration such as `T name(a, b)`."""
    return _children(node.child_by_field_name("arguments") or node.child_by_field_name("value"))


def _string(node: Node) -> str:
    """Return the contents of a string literal, and "" for anything else."""
    if node.type == "concatenated_string":
        return "".join(map(_string, node.named_children))
    return _text(node)[1:-1] if node.type == "string_literal" else ""


def _parameter_texts(declarator: Node) -> list[str]:
    texts = map(_text, _children(declarator.child_by_field_name("parameters")))
    return [text for text in texts if text != "void"]


def _unnamed_parameter(declaration: str) -> Parameter:
    """Return a C++ parameter as Python sees it when no `py::arg` names it."""
    words = re.findall(r"\w+", declaration.partition("=")[0])
    variadic = _VARIADIC_TYPE.search(declaration)
    kind = _VARIADIC_KINDS[variadic[1]] if variadic else POSITIONAL_ONLY
    return Parameter(words[-1] if words else "arg", kind)


def _named_parameters(arguments: list[Node]) -> list[Parameter] | None:
    """Return the parameters that `py::arg("x") = 1` and `"x"_a` declare, or None if none do."""
    parameters: list[Parameter] = []
    kind = POSITIONAL_OR_KEYWORD
    for node in arguments:
        is_assignment = node.type == "assignment_expression"
        text = _text(node.children[0] if is_assignment else node)
        named = _NAMED_ARGUMENT.match(text)
        if named:
            has_default = is_assignment or named["with_value"]
            default = _as_python(_text(node.children[-1])) if has_default else None
            parameters.append(Parameter(named["name"] or named["literal"], kind, default))
        elif text.endswith("kw_only()"):
            kind = KEYWORD_ONLY
        elif text.endswith("pos_only()"):
            parameters = [parameter._replace(kind=POSITIONAL_ONLY) for parameter in parameters]
    return parameters or None


def _as_python(default: str) -> str:
    """Spell a default as Python would, so that moving a function to C++ is not a change."""
    text = re.sub(r"\s+", " ", default)
    unqualified = text.rpartition("::")[2]
    if unqualified in _PYTHON_SPELLINGS:
        return _PYTHON_SPELLINGS[unqualified]
    without_suffix = re.sub(r"(?<=[\d.])[fFuUlL]+$", "", text)
    try:
        return repr(ast.literal_eval(without_suffix))
    except (ValueError, SyntaxError, TypeError):
        return text


def _integer(node: Node, earlier: dict[str, int | None]) -> int | None:
    """Evaluate an enumerator's value, given the earlier ones. Return None if it is unknown."""
    if node.type == "number_literal":
        digits = re.sub(r"['uUlL]", "", _text(node))
        is_octal = re.fullmatch(r"-?0\d+", digits)
        try:
            return int(digits, 8 if is_octal else 0)
        except ValueError:
            return None
    if node.type in ("identifier", "qualified_identifier"):
        return earlier.get(_text(node).rpartition(":")[2])
    values = (_integer(child, earlier) for child in _children(node))
    operands = [value for value in values if value is not None]
    if node.type == "parenthesized_expression":
        return operands[0] if operands else None
    if node.type == "unary_expression":
        operands = [0, *operands]  # -x is 0 - x
    apply = _OPERATORS.get(_text(node.child_by_field_name("operator")))
    return apply(*operands) if apply and len(operands) == 2 else None
