"""Names that an engine asks of its own wrapper of the library, and that the wrapper lacks.

When the library renames a function and the wrapper follows, a caller that was missed no longer
leads to the library at all. Text finds the suspects, and only their files are parsed.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress

from kmatrix.contract.engine.index import EngineIndex
from kmatrix.contract.engine.program import Program
from kmatrix.contract.layout import package_of
from kmatrix.contract.model import Finding
from kmatrix.contract.outline import imported_module

_FROM = re.compile(r"from (\.*)([\w.]*) import (\([^)]*|.*)")
_NAME = re.compile(r"(\w+)(?: as (\w+))?")
_COMMENT = re.compile(r"#.*")
_MAKES_NAMES = re.compile(r"^def __getattr__|globals\(\)|sys\.modules|setattr\(", re.MULTILINE)


class Wrappers:
    """A wrapper is a module that is named after the library and holds a part of it."""

    def __init__(self, program: Program, index: EngineIndex) -> None:
        self._index = index
        self._library = program.library
        self._names = {
            name
            for name, module in program.modules.items()
            if module and program.library in name and program.names(module)
        }
        self._words: dict[str, set[str] | None] = {}

    def wrapper_findings(self) -> Iterator[Finding]:
        for module in self._index.relevant if self._names else ():
            if suspects := set(self._suspects(module)):
                with suppress(SyntaxError, ValueError, RecursionError):
                    yield from self._confirmed(module, suspects)

    def _imports(self, module: str, text: str, part: str) -> Iterator[tuple[str, str]]:
        """The source and the names of each `from` that holds `part`."""
        package = package_of(self._index.files[module])
        for dots, source, names in _FROM.findall(text):
            if part in names or part in source or (dots and part in package):
                node = ast.ImportFrom(source or None, [], len(dots))
                yield imported_module(node, package), _COMMENT.sub("", names)

    def _suspects(self, module: str) -> Iterator[tuple[str, str, str]]:
        """The wrapper, the name, and the module's own word for the wrapper if it has one."""
        text = self._index.read(module).decode(errors="replace")
        for source, names in self._imports(module, text, self._library):
            for name, alias in _NAME.findall(names):
                if source in self._names and self._lacks(source, name):
                    yield source, name, ""
                elif (wrapper := f"{source}.{name}") in self._names:
                    asked = set(re.findall(rf"{alias or name}\.(\w+)", text))
                    yield from (
                        (wrapper, n, alias or name) for n in asked if self._lacks(wrapper, n)
                    )

    def _lacks(self, wrapper: str, name: str) -> bool:
        words = self._words_of(wrapper)
        is_there = name.startswith("__") or f"{wrapper}.{name}" in self._index.files
        return words is not None and name not in words and not is_there

    def _words_of(self, module: str) -> set[str] | None:
        """More than all of its names; None if its text does not hold them all."""
        if module not in self._words:
            self._words[module] = None
            if module not in self._index.files:
                return None
            text = _COMMENT.sub("", self._index.read(module).decode(errors="replace"))
            stars = [source for source, _ in self._imports(module, text, "*")]
            parts = [self._words_of(source) for source in stars]
            if None not in parts and not _MAKES_NAMES.search(text):
                self._words[module] = set(re.findall(r"\w+", text)).union(*filter(None, parts))
        return self._words[module]

    def _confirmed(self, module: str, suspects: set[tuple[str, str, str]]) -> Iterator[Finding]:
        file, tree = self._index.files[module], ast.parse(self._index.read(module))
        nodes = list(ast.walk(tree))
        tries = [node for node in nodes if isinstance(node, ast.Try) and node.handlers]
        tried = {inner for node in tries for part in node.body for inner in ast.walk(part)}
        probed = {node.value for node in nodes if isinstance(node, ast.Constant)}
        # Where a variable has the same name, it may not be the module that is meant.
        hidden = {node.arg for node in nodes if isinstance(node, ast.arg)}
        hidden |= {n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
        for wrapper, name, alias in sorted(suspects):
            if alias in hidden or self._is_assigned(name):
                continue
            message = f"the engine's wrapper `{wrapper}` has no `{name}`"
            for node in nodes:
                if isinstance(node, ast.Attribute):
                    is_it = (node.attr, getattr(node.value, "id", None)) == (name, alias)
                elif isinstance(node, ast.ImportFrom):
                    is_it = imported_module(node, package_of(file)) == wrapper
                    is_it = is_it and name in (each.name for each in node.names)
                else:
                    continue
                if is_it:
                    symbol, guarded = f"{wrapper}.{name}", node in tried or name in probed
                    yield Finding("missing-name", symbol, file, node.lineno, guarded, message)

    def _is_assigned(self, name: str) -> bool:
        return any(f".{name} = ".encode() in data for data in self._index.relevant.values())
