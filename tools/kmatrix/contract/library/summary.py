"""What one Python file of a library binds, as plain data that can be cached."""

import ast
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from kmatrix.contract.library.dynamic import literal_text, read_dynamic
from kmatrix.contract.library.signature import KEYWORD, Parameter, from_python, source
from kmatrix.contract.outline import Definition, Unit, blocks, dotted, first_line, imported_module

_NEVER_RUN = re.compile(r"__name__ == '__main__'")
_GLOBAL = re.compile(r"global (\w+(?:, *\w+)*)")
_OWN_ATTRIBUTE = re.compile(r"(?:self|cls)\.(\w+)\b(?!\()")
_ASSIGNED = re.compile(r"(\w+) *=[^=]")
_OPEN_CLASS = re.compile(r"def __getattr|setattr\(|__dict__|metaclass=")


class Binding(NamedTuple):
    """One statement's effect on one name. It is `sure` unless it stands in a branch.

    By `kind`, `target` is a module (import, star), a path (from), a dotted name of this module
    (alias, call), or a literal's text (value). The other kinds are def, class and del.
    """

    name: str
    kind: str
    line: int
    sure: bool
    target: str = ""


def summarize(module: Unit, package: str) -> dict[str, Any]:
    text, body = module.text, module.node.body
    dynamic = read_dynamic(module, package)
    return dynamic | {
        "bindings": list(_Binder(module, package, dynamic["lazy"]).block(body, sure=True)),
        "all": _exported(body) if "__all__" in text else None,
        "globals": [n.strip() for names in _GLOBAL.findall(text) for n in names.split(",")],
    }


def describe(unit: Unit) -> dict[str, Any]:
    """The details of a function or a class."""
    node = unit.node
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        first = next(iter(node.args.posonlyargs + node.args.args), None)
        takes_tensor = first and first.annotation and dotted(first.annotation).endswith("Tensor")
        return {
            "parameters": from_python(node.args),
            "decorators": [dotted(getattr(d, "func", d)) for d in node.decorator_list],
            "tensor_first": bool(takes_tensor),
            "reshapes": _reshapes(node, unit.text),
            "results": _results(node, unit.text),
        }
    assert isinstance(node, ast.ClassDef)
    return {
        "bases": [
            dotted(getattr(b, "value", b) if type(b) is ast.Subscript else b) for b in node.bases
        ],
        "bindings": list(_Binder(unit, "", False).block(node.body, sure=True)),
        "attributes": sorted({*_OWN_ATTRIBUTE.findall(unit.text), *_set_later(unit)}),
        "fields": list(_fields(node, "kw_only=True" in unit.own_text)),
        "decorators": unit.decorators,
        "open": bool(_OPEN_CLASS.search(unit.text)),
    }


def _set_later(cls: Unit) -> Iterator[str]:
    """The attributes that a class gets from the rest of its module."""
    for rest in cls.module.text.split(f"{cls.name}.")[1:]:
        if assigned := _ASSIGNED.match(rest):
            yield assigned[1]


def _reshapes(node: ast.FunctionDef | ast.AsyncFunctionDef, text: str) -> bool:
    """Whether, as a decorator, it supplies or consumes arguments of what it wraps."""
    if text.count("def ") < 2:
        return False
    wrapped = re.findall(r"def \w+\(\s*(\w+)(?:\s*:[^,)]*)?\s*\)", text)
    supplies = (re.search(rf"(?<![\w.]){name}\((?!self\b)\s*[^*\s)]", text) for name in wrapped)
    return any(supplies) or bool(wrapped and re.search(r"kwargs(\.pop\(|\[[^]]*] *=[^=])", text))


def _results(node: ast.FunctionDef | ast.AsyncFunctionDef, text: str) -> list[int]:
    """The length of each tuple that a function returns, and 0 for `None`. Empty if not known."""
    if "yield" in text or isinstance(node, ast.AsyncFunctionDef):
        return []
    sizes = set()
    for value in _returned(node.body):
        if isinstance(value, ast.Tuple) and ast.Starred not in map(type, value.elts):
            sizes.add(len(value.elts))
        elif value and getattr(value, "value", ...) is not None:
            return []
    if sizes:
        return sorted(sizes)
    # The body may stand for code that a decorator, a subclass or a binary supplies.
    last = node.body[-1]
    is_stub = isinstance(getattr(last, "value", last), ast.Constant | ast.Pass | ast.Raise)
    return [] if is_stub or node.decorator_list else [0]


def _returned(body: list[ast.stmt]) -> Iterator[ast.expr | None]:
    for node in body:
        if isinstance(node, ast.Return):
            yield node.value
        elif not isinstance(node, Definition):
            for block in blocks(node):
                yield from _returned(block)


def _fields(node: ast.ClassDef, keyword_only: bool) -> Iterator[Parameter]:
    for statement in node.body:
        if isinstance(statement, ast.AnnAssign) and "ClassVar" not in source(statement.annotation):
            default = source(statement.value) if statement.value else None
            yield Parameter(dotted(statement.target), KEYWORD * keyword_only, default)


def _exported(body: list[ast.stmt]) -> list[str] | None:
    """`__all__`, if it is spelled out. Otherwise every public name is taken as exported."""
    names: list[str] = []
    mentions = [n for s in body for n in ast.walk(s) if getattr(n, "id", "") == "__all__"]
    for node in body:
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if target in mentions and isinstance(node.value, ast.List | ast.Tuple):
                texts = [literal_text(item) for item in node.value.elts]
                if all(texts):
                    names += texts
                    mentions.remove(target)
    return None if mentions or not any("__all__" in ast.unparse(s)[:8] for s in body) else names


class _Binder:
    def __init__(self, unit: Unit, package: str, is_lazy: bool) -> None:
        self._unit = unit
        self._package = package
        self._is_lazy = is_lazy
        self._has_walrus = ":=" in unit.own_text

    def block(self, body: list[ast.stmt], *, sure: bool) -> Iterator[Binding]:
        for node in body:
            if self._has_walrus and not isinstance(node, Definition):
                for target in _walrus_targets(node):
                    yield from _assigned(target, None, sure=False)
            if isinstance(node, Definition):
                unit = self._unit.children[first_line(node)]
                is_last = not {"overload", "setter", "deleter"}.intersection(unit.decorators)
                yield Binding(unit.name, unit.kind, unit.line, sure and is_last)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                yield from self._imported(node, sure)
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    yield from _assigned(target, node.value, sure)
            elif isinstance(node, ast.Delete):
                yield from (Binding(dotted(t), "del", node.lineno, sure) for t in node.targets)
            else:
                yield from self._compound(node, sure)

    def _compound(self, node: ast.stmt, sure: bool) -> Iterator[Binding]:
        if isinstance(node, ast.If):
            test = ast.unparse(node.test)
            # With a module's `__getattr__`, imports for type checkers say what it will give.
            is_for_types = test.endswith("TYPE_CHECKING") and " " not in test
            if _NEVER_RUN.fullmatch(test) or (is_for_types and not self._is_lazy):
                yield from self.block(node.orelse, sure=sure)
                return
        targets = [item.optional_vars for item in getattr(node, "items", [])]
        targets += [getattr(node, "target", None), getattr(node, "name", None)]  # `type X = ...`
        for target in filter(None, targets):
            yield from _assigned(target, None, sure=False)
        for block in blocks(node):
            yield from self.block(block, sure=False)

    def _imported(self, node: ast.Import | ast.ImportFrom, sure: bool) -> Iterator[Binding]:
        for alias in node.names:
            if isinstance(node, ast.Import):
                module = alias.name if alias.asname else alias.name.partition(".")[0]
                yield Binding(alias.asname or module, "import", node.lineno, sure, module)
                continue
            module = imported_module(node, self._package)
            if alias.name == "*":
                yield Binding("*", "star", node.lineno, sure, module)
            else:
                path = f"{module}:{alias.name}"
                yield Binding(alias.asname or alias.name, "from", node.lineno, sure, path)


def _walrus_targets(node: ast.AST) -> Iterator[ast.expr]:
    """In one statement, without those inside it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.NamedExpr):
            yield child.target
        if not isinstance(child, ast.stmt | ast.Lambda):
            yield from _walrus_targets(child)


def _assigned(target: ast.expr, value: ast.expr | None, sure: bool) -> Iterator[Binding]:
    if isinstance(target, ast.Tuple | ast.List | ast.Starred):
        for part in [target.value] if isinstance(target, ast.Starred) else target.elts:
            yield from _assigned(part, None, sure)
    elif isinstance(target, ast.Name):
        kind, text = "value", ""
        if isinstance(value, ast.Call):
            kind, text = "call", dotted(value.func)
        elif value and dotted(value):
            kind, text = "alias", dotted(value)
        elif isinstance(value, ast.Constant | ast.UnaryOp):
            text = source(value)[:200]
        yield Binding(target.id, kind, target.lineno, sure, text)
