"""Scan every Triton kernel of the package for names and keywords that the installed Triton lacks.

Triton looks a name up only when it compiles the line, which is at a model's first request. The
sources are read and not imported, so a kernel counts even where its module needs a GPU to load.
"""

import ast
import importlib
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from probe import library

_MISSING = object()
# A branch on one of these is the author's way to avoid a name that only some Tritons have.
_GUARD = re.compile(r"(?i)version|triton|hasattr|gfx|arch|cdna|rdna")


@dataclass(frozen=True)
class ScannedKernel:
    """A jitted function, with what the installed Triton lacks for it."""

    name: str  # with its module
    place: str  # file:line
    lacking: tuple[str, ...]  # dotted names, or `name(keyword=)`
    cannot_compile: bool  # False if nothing is lacking, or the author seems to avoid what is

    @property
    def complaint(self) -> str:
        """The reason of the kernel's failed case."""
        version = importlib.import_module("triton").__version__
        return f"{self.place}: Triton {version} has no {', '.join(self.lacking)}"


@dataclass(frozen=True)
class SourceFile:
    """A parsed file, with what each of its imports may stand for in Triton."""

    tree: ast.Module
    imports: dict[str, list[str]]
    optional: set[str]  # the imports under a `try` or an `if`

    @classmethod
    def read(cls, path: Path) -> "SourceFile":
        """Parse a file, and collect its imports of Triton."""
        tree = ast.parse(path.read_bytes(), path)
        imports: dict[str, list[str]] = {}
        optional = set()
        for node in ast.walk(tree):
            for name, dotted in _imported(node):
                if dotted.partition(".")[0] == "triton":
                    imports.setdefault(name, []).append(dotted)
                    if node not in tree.body:
                        optional.add(name)
        return cls(tree, imports, optional)

    def meanings(self, node: ast.expr) -> list[str]:
        """Return what an expression such as `tl.math.exp2` may be called inside Triton."""
        if isinstance(node, ast.Attribute):
            return [f"{parent}.{node.attr}" for parent in self.meanings(node.value)]
        return self.imports.get(node.id, []) if isinstance(node, ast.Name) else []

    def kernels(self) -> Iterator[tuple[ast.FunctionDef, bool]]:
        """Yield each jitted function, and whether it is written in Gluon."""
        for node in ast.walk(self.tree):
            if not isinstance(node, ast.FunctionDef):
                continue
            for decorator in node.decorator_list:
                called = decorator.func if isinstance(decorator, ast.Call) else decorator
                jits = [name for name in self.meanings(called) if name.endswith(".jit")]
                if jits:
                    yield node, "gluon" in jits[0]


def _imported(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Yield each name that an import statement binds, with the dotted name that it stands for."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            top = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (top, top)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        for alias in node.names:
            yield alias.asname or alias.name, f"{node.module}.{alias.name}"


@cache
def _look_up(dotted: str) -> Any:
    """Return what the installed Triton has under a dotted name, or `_MISSING`."""
    parent, _, name = dotted.rpartition(".")
    holder = _look_up(parent) if parent else ModuleType("")
    if holder is _MISSING:
        return _MISSING
    if not isinstance(holder, ModuleType):
        return getattr(holder, name, None)  # an object may get its attributes while compiling
    if hasattr(holder, name):
        return getattr(holder, name)
    try:
        return importlib.import_module(dotted)
    except ImportError:
        return _MISSING


def _takes(function: Any, keyword: str) -> bool:
    """Return whether a function accepts a keyword. One with no signature is taken to."""
    try:
        signature = inspect.signature(getattr(function, "fn", function))
    except (TypeError, ValueError):
        return True
    has_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    return has_any or keyword in signature.parameters


def _lacking(source: SourceFile, node: ast.AST, shadowed: set[str]) -> Iterator[tuple[str, bool]]:
    """Yield each thing below `node` that Triton lacks, and whether the author guards its use."""
    named = node.func if isinstance(node, ast.Call) else node
    meanings = source.meanings(named) if isinstance(named, ast.expr) else []
    root = ast.unparse(named).partition(".")[0] if meanings else ""
    if meanings and root not in shadowed:
        present = [each for each in map(_look_up, meanings) if each is not _MISSING]
        is_guarded = root in source.optional
        if isinstance(node, ast.Call):
            for keyword in filter(None, (each.arg for each in node.keywords)):
                if present and not any(_takes(each, keyword) for each in present):
                    yield f"{meanings[0]}({keyword}=)", is_guarded
        else:
            if not present:
                yield meanings[0], is_guarded
            return  # its children are only the shorter parts of the same dotted name
    is_guard = isinstance(node, ast.If | ast.IfExp) and bool(_GUARD.search(ast.unparse(node.test)))
    for child in ast.iter_child_nodes(node):
        for name, is_guarded in _lacking(source, child, shadowed):
            yield name, is_guarded or is_guard


def _local_names(kernel: ast.FunctionDef) -> set[str]:
    """Return a kernel's parameters and local variables, which hide imports of the same name."""
    nodes = list(ast.walk(kernel))
    assigned = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return assigned | {node.arg for node in nodes if isinstance(node, ast.arg)}


def scan(arch: str) -> list[ScannedKernel]:
    """Return every jitted function of the package, with what the installed Triton lacks for it."""
    package = library.locations("aiter")[0]
    kernels = []
    for path in sorted(package.rglob("*.py")):
        file = path.relative_to(package.parent)
        if file.is_relative_to("aiter/jit/build") or b"triton" not in path.read_bytes():
            continue
        source = SourceFile.read(path)
        module = ".".join(file.with_suffix("").parts).removesuffix(".__init__")
        archs = re.findall(r"gfx[0-9a-f]{3,4}", str(file))
        for node, is_gluon in source.kernels():
            lacking = list(_lacking(source, node, _local_names(node)))
            # AITER picks a Gluon kernel only on the Triton and the GPU that it was written for.
            is_chosen = not is_gluon and (not archs or arch in archs)
            kernel = ScannedKernel(
                name=f"{module}.{node.name}",
                place=f"{file}:{node.lineno}",
                lacking=tuple(dict.fromkeys(name for name, _ in lacking)),
                cannot_compile=is_chosen and not all(is_guarded for _, is_guarded in lacking),
            )
            kernels.append(kernel)
    return kernels
