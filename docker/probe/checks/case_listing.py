"""Import a file of cases, list them, and name each one that is written there but cannot be run.

Only an import shows the cases that are assigned, generated or taken from a sibling. Only the source
shows those that the import left out. So the two are compared. This runs in a child process.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import FrameType
from typing import Any

from probe.checks import wrappers
from probe.checks.case_source import PREFIX, CaseSource, Definition
from probe.job import RECIPE
from probe.recipe_loader import recipe_module

_Fault = tuple[str, str]  # a name, and why it is not run


def list_file(module: str, is_kernel: Callable[[object], bool] = lambda _: False) -> dict[str, Any]:
    """Return a file's `cases` by their names less `check_`, and its `faults` as reasons by name.

    `is_kernel` recognizes the values that declare a GPU kernel, which must not be lost either.
    """
    watcher = _Watcher(is_kernel)
    sys.settrace(watcher.trace)
    try:
        namespace = vars(recipe_module(module))
    finally:
        sys.settrace(None)
    watcher.look(namespace)  # the recipe's prepare.py may have imported the file already

    file = f"checks/{module}.py"
    listing = _Listing(file, namespace, watcher.values, is_kernel)
    faults = {name.removeprefix(PREFIX): reason for name, reason in listing.faults()}
    if not (listing.cases or listing.kernels or faults):
        faults[file] = f"it has no case: define a function named {PREFIX}*, or delete the file"
    return {"cases": [name.removeprefix(PREFIX) for name in listing.cases], "faults": faults}


class _Watcher:
    """Notes every value that a case's name has while the top level of the recipe's files runs."""

    def __init__(self, is_kernel: Callable[[object], bool]) -> None:
        self.values: dict[tuple[str, str], list[object]] = {}  # by module and name, oldest first
        self._is_kernel = is_kernel

    def trace(self, frame: FrameType, event: str, _: object) -> Any:
        """Look at the names before each top-level line. Other code is not traced."""
        if frame.f_code.co_name != "<module>" or not _is_recipes(frame.f_globals.get("__name__")):
            return None
        self.look(frame.f_globals)
        return self.trace

    def look(self, namespace: dict[str, Any]) -> None:
        """Note the values that are new."""
        for name, value in list(namespace.items()):
            if name.startswith(PREFIX) or self._is_kernel(value):
                seen = self.values.setdefault((namespace["__name__"], name), [])
                if not seen or seen[-1] is not value:
                    seen.append(value)


@dataclass
class _Listing:
    """Sorts the names of a file that has been imported into cases, helpers and faults."""

    file: str
    namespace: dict[str, Any]
    history: dict[tuple[str, str], list[object]]
    is_kernel: Callable[[object], bool]

    @cached_property
    def cases(self) -> dict[str, Any]:
        """The functions to run, by their full names."""
        return {
            name: value
            for name, value in self.namespace.items()
            if name.startswith(PREFIX) and callable(value) and not self._is_helper(name, value)
        }

    @cached_property
    def kernels(self) -> dict[str, Any]:
        """The GPU kernels, by the names that hold them."""
        return {name: value for name, value in self.namespace.items() if self.is_kernel(value)}

    def faults(self) -> Iterator[_Fault]:
        """Yield whatever looks like a case and will not be run."""
        for definition in self._source.definitions:
            if reason := self._why_not_run(definition):
                yield definition.name, f"{self.file}:{definition.line}: {reason}"
        yield from self._replaced()
        yield from self._methods_from_siblings()

    @cached_property
    def _source(self) -> CaseSource:
        return CaseSource.read(RECIPE / self.file)

    def _is_helper(self, name: str, value: Any) -> bool:
        """Return whether a function was imported to be called, as `subprocess.check_call` is."""
        origin = getattr(value, "__module__", None) or ""
        if not inspect.isroutine(value) or origin == self.namespace["__name__"]:
            return False
        if any(each.name == name and each.how != "import" for each in self._source.definitions):
            return False
        if value.__name__ == name and origin.partition(".")[0] in sys.stdlib_module_names:
            return True
        return name in self._source.used and not _takes_only_a_context(value)

    def _why_not_run(self, definition: Definition) -> str:
        """Return why a definition yields nothing to run, or "" if it does or is a helper's."""
        name = definition.name
        is_used = name in self._source.used
        if definition.scope == "class":
            return "" if is_used else "a method is not run; make it a function of the file"
        if definition.scope == "function":
            # A decorator, or a `global` statement, may have made a case of it.
            is_taken = is_used or definition.how == "decorated def" or name in self.cases
            return "" if is_taken else "it is inside another function, which never uses it"
        if name not in self.namespace:
            was_defined = (self.namespace["__name__"], name) in self.history
            if was_defined or (definition.how == "import" and is_used):
                return ""
            return "the import did not reach it; define it always, and raise SkipTest to skip it"
        value = self.namespace[name]
        is_constant = definition.how in ("assignment", "import") and value is not None
        if callable(value) or is_constant or name in self.kernels:
            return ""
        return f"it cannot be called, since its value is of the type {type(value).__name__}"

    def _replaced(self) -> Iterator[_Fault]:
        """Yield each case that was deleted, or that lost its name to a later one."""
        run = [*self.cases.values(), *self.kernels.values()]
        kept = [layer for each in run for layer in wrappers.layers(each)]
        for (module, name), values in self.history.items():
            is_own = module == self.namespace["__name__"]
            if not is_own and name not in self.cases:
                continue
            # A sibling's last value is lost only if this file replaces it, which shows there.
            survivors = kept if is_own else [*kept, *wrappers.layers(values[-1])]
            for value in values:
                is_case = callable(value) and not self._is_helper(name, value)
                is_kept = any(value is each for each in survivors)
                if (is_case or self.is_kernel(value)) and not is_kept:
                    place = _place(value) or self.file
                    yield name, f"{place}: it is defined again or deleted, so this one is not run"

    def _methods_from_siblings(self) -> Iterator[_Fault]:
        """Yield the unused `check_*` methods that the file imports or inherits with a class."""
        for value in self.namespace.values():
            for kind in value.__mro__ if inspect.isclass(value) else ():
                origin = kind.__module__
                if not _is_recipes(origin) or origin == self.namespace["__name__"]:
                    continue
                used = self._source.used | CaseSource.read(Path(inspect.getfile(kind))).used
                for name, method in vars(kind).items():
                    if name.startswith(PREFIX) and inspect.isroutine(method) and name not in used:
                        yield name, f"{self.file}: it is a method of {kind.__name__}, so is not run"


def _is_recipes(module: object) -> bool:
    return isinstance(module, str) and module.startswith("recipe.")


def _takes_only_a_context(function: Any) -> bool:
    """Return whether the one parameter that a function needs has the name that cases give it."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return False
    parameters = inspect.signature(function).parameters.values()
    needed = [each.name for each in parameters if each.default is each.empty]
    return needed in (["context"], ["ctx"])


def _place(function: Any) -> str:
    """Return the file and line of one of the recipe's functions, or "" for any other value."""
    code = getattr(function, "__code__", None)
    if code is None or not Path(code.co_filename).is_relative_to(RECIPE):
        return ""
    return f"{Path(code.co_filename).relative_to(RECIPE)}:{code.co_firstlineno}"
