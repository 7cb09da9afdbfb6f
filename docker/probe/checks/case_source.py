"""Read which cases a file's source spells out, whether or not an import would define them."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

PREFIX = "check_"
_Scope = Literal["module", "class", "function"]


@dataclass(frozen=True)
class Definition:
    """A statement that gives a value to the name of a case, or that declares a GPU kernel."""

    name: str
    line: int
    how: Literal["def", "decorated def", "assignment", "import"]
    scope: _Scope


@dataclass(frozen=True)
class CaseSource:
    """The definitions in one file, and the names that its code uses."""

    definitions: list[Definition]
    used: set[str]  # plain names and attributes alike

    @classmethod
    def read(cls, path: Path) -> "CaseSource":
        """Parse a file. It is given as bytes, so Python reads its encoding as an import would."""
        tree = ast.parse(path.read_bytes(), str(path))
        used = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                used.add(node.id if isinstance(node, ast.Name) else node.attr)
        return cls(list(_definitions(tree, "module")), used)


def _definitions(parent: ast.AST, scope: _Scope) -> Iterator[Definition]:
    for node in ast.iter_child_nodes(parent):
        inner = scope
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            inner = "function"
            if node.name.startswith(PREFIX) or any(map(_is_kernel_decorator, node.decorator_list)):
                is_decorated = bool(node.decorator_list)
                yield Definition(
                    node.name, node.lineno, "decorated def" if is_decorated else "def", scope
                )
        elif isinstance(node, ast.ClassDef):
            inner = "class"
        elif scope == "module":
            yield from _other_bindings(node)
        yield from _definitions(node, inner)


def _other_bindings(node: ast.AST) -> Iterator[Definition]:
    """Yield the cases that a top-level assignment or import names."""
    if isinstance(node, ast.Assign):
        for target in node.targets:
            if isinstance(target, ast.Name) and target.id.startswith(PREFIX):
                yield Definition(target.id, node.lineno, "assignment", "module")
    elif isinstance(node, ast.ImportFrom):
        for name in (alias.asname or alias.name for alias in node.names):
            if name.startswith(PREFIX):
                yield Definition(name, node.lineno, "import", "module")


def _is_kernel_decorator(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "kernel"
