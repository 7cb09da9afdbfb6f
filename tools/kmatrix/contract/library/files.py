"""One Python file of a library. What is asked of it is parsed once per content, then cached."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from kmatrix.contract.cache import Memo, content_key
from kmatrix.contract.layout import Package, module_name, package_of
from kmatrix.contract.library.summary import Binding, describe, summarize
from kmatrix.contract.model import Place, Unresolved
from kmatrix.contract.outline import Unit, UnreadableError
from kmatrix.contract.uses import Usage

if TYPE_CHECKING:
    from kmatrix.contract.engine.reader import LibraryFileReader

MODULE_BODY = 0


class LibraryFile:
    def __init__(self, package: Package, path: str, memo: Memo, faults: list[Unresolved]) -> None:
        self.path = path
        self.module = module_name(path)
        self._library = package.name
        self._data = package.read(path)
        self._key = content_key(path.encode() + self._data)
        self._memo = memo
        self._faults = faults

    @cached_property
    def hooks_imports(self) -> bool:
        return b"meta_path" in self._data

    def at(self, line: int) -> Place:
        return Place(self.path, line)

    @cached_property
    def summary(self) -> dict[str, Any] | None:
        """None if the file does not parse."""
        found = self._cached("summary", lambda: summarize(self._unit, package_of(self.path)))
        return dict(found) if found else None

    @cached_property
    def bindings(self) -> dict[str, list[tuple[int, Binding]]]:
        """By name, with their order in the file. Star imports are under `*`."""
        by_name = defaultdict(list)
        for order, row in enumerate(self.summary["bindings"] if self.summary else []):
            by_name[row[0]].append((order, Binding(*row)))
        return dict(by_name)

    def defines(self, line: int) -> bool:
        """Whether a top-level function or class starts on a line."""
        return line in self._definition_lines

    @cached_property
    def _definition_lines(self) -> set[int]:
        found = (binding for bindings in self.bindings.values() for _, binding in bindings)
        return {binding.line for binding in found if binding.kind in ("def", "class")}

    def details(self, line: int) -> Any:
        """Of the definition that starts on a line; None if it does not parse."""
        return self._cached(f"details {line}", lambda: describe(self._definition(line)))

    def uses(self, line: int) -> tuple[Usage, list[str]]:
        """What a definition, or the `MODULE_BODY`, uses and mentions of its own library."""
        found = self._cached(f"uses {line}", lambda: self._own_uses.read(self._definition(line)))
        return (Usage.from_json(found[0]), found[1]) if found else (Usage([], [], [], []), [])

    def _cached(self, what: str, compute: Callable[[], Any]) -> Any:
        def attempt() -> tuple[Any, Any]:
            try:
                return compute(), None
            except UnreadableError as error:
                return None, (error.line, "", error.reason)
            except RecursionError:
                return None, (1, "", "is nested too deeply to follow")

        value, fault = self._memo.get(f"{self._key} {what}", attempt)
        if fault:
            self._faults.append(Unresolved(self.path, *fault))
        return value

    @cached_property
    def _unit(self) -> Unit:
        return Unit.of_module(self.module, self._data)

    @cached_property
    def _own_uses(self) -> "LibraryFileReader":
        from kmatrix.contract.engine.reader import (
            LibraryFileReader,
        )  # not loaded while the cache answers

        return LibraryFileReader(self._library, self._unit, self.path)

    def _definition(self, line: int) -> Unit:
        unit = self._unit
        while line != MODULE_BODY and (unit.parent is None or unit.line != line):
            unit = unit.children[max(start for start in unit.children if start <= line)]
        return unit
