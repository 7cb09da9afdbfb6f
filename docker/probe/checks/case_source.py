"""Read which cases a file's source spells out, whether or not an import would define them."""

import ast
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from probe.job import RECIPE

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
    exported: set[str] | None  # its `__all__`, if it has one that is written out

    @classmethod
    def read(cls, path: Path, importers: tuple[Path, ...] = ()) -> "CaseSource":
        """Parse a file. It is given as bytes, so Python reads its encoding as an import would."""
        tree = ast.parse(path.read_bytes(), str(path))
        definitions = list(_definitions(tree, "module"))
        used = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                used.add(node.id if isinstance(node, ast.Name) else node.attr)
            elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
                names = _starred(node, path, importers)
                definitions += [Definition(name, node.lineno, "import", "module") for name in names]
        return cls(definitions, used, _exported(tree))

    def offers(self, definition: Definition) -> bool:
        """Return whether a definition is a case that `import *` should take from this file."""
        name = definition.name
        is_helper = definition.how == "import" and name in self.used
        is_public = not name.startswith("_") if self.exported is None else name in self.exported
        return definition.scope == "module" and is_public and not is_helper


def _starred(node: ast.ImportFrom, path: Path, importers: tuple[Path, ...]) -> list[str]:
    """Return the cases that an `import *` stands for, if it is of one of the recipe's files."""
    start = path.parents[node.level - 1] if node.level else RECIPE.parent
    place = start.joinpath(*(node.module or "").split("."))
    if not place.is_relative_to(RECIPE):
        return []
    for file in (place / "__init__.py", place.with_suffix(".py")):
        if file in importers:
            return []
        if file.is_file():
            sibling = CaseSource.read(file, (*importers, path))
            return [each.name for each in sibling.definitions if sibling.offers(each)]
    if place.is_dir() or any(place.parent.glob(f"{place.name}.*.so")):
        return []
    return [f"{place.name}.*"]  # the file is missing, so one name stands for all its cases


def _exported(tree: ast.Module) -> set[str] | None:
    """Return the names in `__all__`, unless it takes more than one literal to know them."""
    mentions = [n for n in ast.walk(tree) if isinstance(n, ast.Name) and n.id == "__all__"]
    for node in tree.body:
        if isinstance(node, ast.Assign) and node.targets == mentions:
            with contextlib.suppress(ValueError, TypeError):
                return set(ast.literal_eval(node.value))
    return None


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
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        for part in (part for target in targets for part in ast.walk(target)):
            is_bound = isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)
            if is_bound and (name := ast.unparse(part)).startswith(PREFIX):
                yield Definition(name, node.lineno, "assignment", "module")
    elif isinstance(node, ast.ImportFrom):
        for name in (alias.asname or alias.name for alias in node.names):
            if name.startswith(PREFIX):
                yield Definition(name, node.lineno, "import", "module")


def _is_kernel_decorator(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "kernel"
