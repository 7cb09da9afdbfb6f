"""Describe one function or class of a library, as plain data that can be cached."""

import ast
import re
from collections.abc import Iterator
from typing import TypedDict

from kmatrix.contract.library.signature import (
    KEYWORD_ONLY,
    POSITIONAL_OR_KEYWORD,
    Parameter,
    from_python,
    source,
)
from kmatrix.contract.library.summary import Binding, BindingReader
from kmatrix.contract.outline import Definition, Unit, blocks, dotted
from kmatrix.contract.spacing import spaced

_OWN_ATTRIBUTE = re.compile(spaced(r"(?:self|cls)~\.~(\w+)\b(?!(?:[ \t\f]|\\\n)*\()"))
_ASSIGNED_ATTRIBUTE = re.compile(spaced(r"~\.~(\w+)~=[^=]"))
_MAKES_ATTRIBUTES = re.compile(spaced(r"def\b~__getattr|setattr~\(|__dict__|metaclass~="))
_DEF = re.compile(r"def[\s\\]")
_SOLE_PARAMETER = re.compile(spaced(r"def\b~\w+~\(~(\w+)~(?::[^,)]*)?\)"))
_EDITS_KWARGS = re.compile(spaced(r"kwargs~(\.~pop~\(|\[[^]]*]~=[^=])"))
_KEYWORD_ONLY = re.compile(spaced(r"kw_only~=~True"))


class FunctionDetails(TypedDict):
    """What is needed to check a call of a function."""

    parameters: list[Parameter]
    results: list[int]  # as in `Signature`
    decorators: list[str]  # their dotted names
    tensor_first: bool  # its first parameter is annotated as a tensor
    changes_arguments: bool  # as a decorator, it changes the signature of what it wraps


class ClassDetails(TypedDict):
    """What is needed to look into a class, and to check a call of it."""

    bases: list[str]  # their dotted names, or "" for other expressions
    decorators: list[str]  # the last name of each
    bindings: list[Binding]  # of its body
    attributes: list[str]  # those that its methods or its module may set
    fields: list[Parameter]  # of its constructor, if it is a dataclass or a named tuple
    makes_attributes: bool  # it may have others, which are made at run time


def describe_function(unit: Unit) -> FunctionDetails:
    """Parse and describe a function."""
    node = unit.node
    assert isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    first = next(iter(node.args.posonlyargs + node.args.args), None)
    first_type = dotted(first.annotation) if first and first.annotation else ""
    return {
        "parameters": from_python(node.args),
        "results": _result_sizes(node, unit.text),
        "decorators": [dotted(getattr(each, "func", each)) for each in node.decorator_list],
        "tensor_first": first_type.endswith("Tensor"),
        "changes_arguments": _changes_arguments(unit.text),
    }


def describe_class(unit: Unit) -> ClassDetails:
    """Parse and describe a class."""
    node = unit.node
    assert isinstance(node, ast.ClassDef)
    bases = [base.value if isinstance(base, ast.Subscript) else base for base in node.bases]
    return {
        "bases": [dotted(base) for base in bases],
        "decorators": unit.decorators,
        "bindings": list(BindingReader(unit).read(node.body, sure=True)),
        "attributes": sorted({*_OWN_ATTRIBUTE.findall(unit.text), *_set_by_module(unit)}),
        "fields": list(_fields(node, keyword_only=bool(_KEYWORD_ONLY.search(unit.own_text)))),
        "makes_attributes": bool(_MAKES_ATTRIBUTES.search(unit.text)),
    }


def _changes_arguments(text: str) -> bool:
    """Return whether a decorator seems to supply or consume arguments of what it wraps."""
    if len(_DEF.findall(text)) < 2:
        return False
    # The wrapped function is the only parameter of the decorator, or of a function inside it.
    wrapped = _SOLE_PARAMETER.findall(text)
    for name in wrapped:
        starts_with_own_argument = spaced(rf"(?<![\w.]){name}~\(~(?!self\b)[^*\s)#\\]")
        if re.search(starts_with_own_argument, text):
            return True
    return bool(wrapped and _EDITS_KWARGS.search(text))


def _result_sizes(node: ast.FunctionDef | ast.AsyncFunctionDef, text: str) -> list[int]:
    """Return the length of each tuple that a function returns; [0] for None; [] if unknown."""
    if "yield" in text or isinstance(node, ast.AsyncFunctionDef):
        return []
    sizes = set()
    for value in _returned(node.body):
        is_none = value is None or (isinstance(value, ast.Constant) and value.value is None)
        if isinstance(value, ast.Tuple) and ast.Starred not in map(type, value.elts):
            sizes.add(len(value.elts))
        elif not is_none:
            return []
    if sizes:
        return sorted(sizes)
    # The body may stand for code that a decorator, a subclass or a binary supplies.
    last = node.body[-1]
    is_stub = isinstance(getattr(last, "value", last), ast.Constant | ast.Pass | ast.Raise)
    return [] if is_stub or node.decorator_list else [0]


def _returned(body: list[ast.stmt]) -> Iterator[ast.expr | None]:
    """Yield the expression of each `return` in a function, leaving out nested functions."""
    for node in body:
        if isinstance(node, ast.Return):
            yield node.value
        elif not isinstance(node, Definition):
            for block in blocks(node):
                yield from _returned(block)


def _set_by_module(cls: Unit) -> Iterator[str]:
    """Yield the attributes that a class's module sets, as in `Class.name = value`."""
    for after_name in cls.module.text.split(cls.name)[1:]:
        assigned = _ASSIGNED_ATTRIBUTE.match(after_name)
        if assigned:
            yield assigned[1]


def _fields(node: ast.ClassDef, *, keyword_only: bool) -> Iterator[Parameter]:
    kind = KEYWORD_ONLY if keyword_only else POSITIONAL_OR_KEYWORD
    for statement in node.body:
        if isinstance(statement, ast.AnnAssign) and "ClassVar" not in source(statement.annotation):
            default = source(statement.value) if statement.value else None
            yield Parameter(dotted(statement.target), kind, default)
