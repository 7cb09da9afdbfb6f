"""Find names that an engine asks of its own wrapper of the library, and that the wrapper lacks.

A *wrapper* is a module of the engine that is named after the library and holds a part of it. When
the library renames a function and the wrapper follows, a caller that was missed no longer leads to
the library at all, so it has no use to judge. A search of the text finds suspects, and only their
files are parsed.
"""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from kmatrix.contract.engine.index import EngineIndex, absolute
from kmatrix.contract.engine.program import Program
from kmatrix.contract.layout import package_of
from kmatrix.contract.model import Finding
from kmatrix.contract.outline import Unit, imported_module
from kmatrix.contract.spacing import from_imports, spaced
from kmatrix.contract.syntax import parse

_NAME_AND_ALIAS = re.compile(r"(\w+)(?: as (\w+))?")
_COMMENT = re.compile(r"#.*")
_MAKES_NAMES = re.compile(
    spaced(r"(?m)^\f*def\b~__getattr__|globals~\(~\)|sys~\.~modules|setattr~\(")
)


class _Suspect(NamedTuple):
    """A name that a module seems to ask of a wrapper whose text does not have it."""

    wrapper: str
    name: str
    alias: str  # the module's variable for the wrapper, or "" if it imports the name itself


class WrapperChecker:
    """Checks the modules that mention the library against the engine's wrappers."""

    def __init__(self, program: Program, index: EngineIndex) -> None:
        self._program = program
        self._index = index
        self._library = program.library
        self._wrappers = {
            name
            for name, module in program.modules.items()
            if module and program.library in name and program.carrying_globals(module)
        }
        self._words: dict[str, set[str] | None] = {}

    def findings(self) -> Iterator[Finding]:
        """Yield a finding for each place that asks a wrapper for a name that it lacks."""
        if not self._wrappers:
            return
        for module in self._index.relevant:
            with self._program.noting_errors(module):
                suspects = set(self._suspects(module))
                if suspects:
                    yield from self._confirmed(module, suspects)

    def _suspects(self, module: str) -> Iterator[_Suspect]:
        text = self._index.read(module).decode(errors="replace")
        for source, names in self._from_imports(module, self._library):
            for name, alias in _NAME_AND_ALIAS.findall(names):
                imported, variable = f"{source}.{name}", alias or name
                if source in self._wrappers and self._lacks(source, name):
                    yield _Suspect(source, name, "")
                elif imported in self._wrappers:
                    for attribute in set(re.findall(spaced(rf"{variable}~\.~(\w+)"), text)):
                        if self._lacks(imported, attribute):
                            yield _Suspect(imported, attribute, variable)

    def _from_imports(self, module: str, word: str) -> Iterator[tuple[str, str]]:
        """Yield the source module and the names of each `from ... import` that involves `word`."""
        package = package_of(self._index.files[module])
        for source, names in from_imports(self._index.read(module)):
            if word in names or word in source or (source.startswith(".") and word in package):
                yield absolute(source, package), names

    def _lacks(self, wrapper: str, name: str) -> bool:
        """Return whether a wrapper certainly does not have a name."""
        words = self._words_of(wrapper)
        needs_no_definition = name.startswith("__") or f"{wrapper}.{name}" in self._index.files
        return words is not None and name not in words and not needs_no_definition

    def _words_of(self, module: str) -> set[str] | None:
        """Return all words of a module and its star imports, or None if it may have more names."""
        if module not in self._words:
            self._words[module] = None
            if module not in self._index.files:
                return None
            text = _COMMENT.sub("", self._index.read(module).decode(errors="replace"))
            stars = [source for source, _ in self._from_imports(module, "*")]
            imported = [self._words_of(source) for source in stars]
            if None not in imported and not _MAKES_NAMES.search(text):
                self._words[module] = set(re.findall(r"\w+", text)).union(*filter(None, imported))
        return self._words[module]

    def _confirmed(self, module: str, suspects: set[_Suspect]) -> Iterator[Finding]:
        """Parse a module, and yield a finding for each place where a suspect really is code."""
        file = self._index.files[module]
        nodes = list(ast.walk(parse(Unit.of_module(module, self._index.read(module)).text)))
        tries = [node for node in nodes if isinstance(node, ast.Try) and node.handlers]
        inside_try = {inner for node in tries for part in node.body for inner in ast.walk(part)}
        # A name that is also in a string is probably tested with `hasattr`.
        constants = {node.value for node in nodes if isinstance(node, ast.Constant)}
        rebound = _assigned_names(nodes)
        for suspect in sorted(suspects):
            if suspect.alias in rebound or self._is_set_from_outside(suspect.name):
                continue
            for node in _places_asking(suspect, nodes, package_of(file)):
                yield Finding(
                    kind="missing-name",
                    symbol=f"{suspect.wrapper}.{suspect.name}",
                    file=file,
                    line=node.lineno,
                    guarded=node in inside_try or suspect.name in constants,
                    message=f"the engine's wrapper `{suspect.wrapper}` has no `{suspect.name}`",
                )

    def _is_set_from_outside(self, name: str) -> bool:
        assignment = re.compile(spaced(rf"\.~{name}~=(?!=)").encode())
        return any(assignment.search(data) for data in self._index.relevant.values())


def _assigned_names(nodes: list[ast.AST]) -> set[str]:
    """Return the parameters and variables of a module, any of which may shadow an import."""
    names = {node.arg for node in nodes if isinstance(node, ast.arg)}
    variables = (node for node in nodes if isinstance(node, ast.Name))
    return names | {node.id for node in variables if type(node.ctx) is ast.Store}


def _places_asking(
    suspect: _Suspect, nodes: list[ast.AST], package: str
) -> Iterator[ast.Attribute | ast.ImportFrom]:
    """Yield each `alias.name` and each `from wrapper import name`."""
    for node in nodes:
        if isinstance(node, ast.Attribute):
            if node.attr == suspect.name and getattr(node.value, "id", None) == suspect.alias:
                yield node
        elif isinstance(node, ast.ImportFrom):
            has_name = any(alias.name == suspect.name for alias in node.names)
            if has_name and imported_module(node, package) == suspect.wrapper:
                yield node
