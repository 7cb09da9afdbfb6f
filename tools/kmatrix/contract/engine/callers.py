"""Guards that stand in a function's callers, and not in the function itself."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from kmatrix.contract.conditions import Condition, both, either
from kmatrix.contract.engine.index import EngineIndex
from kmatrix.contract.engine.program import FAULTS, Catch, Program
from kmatrix.contract.outline import Definition, Unit, UnreadableError, has_word

_PLAIN_IMPORT = re.compile(r"import (\((?:\s*\w+,)*\s*\w*\s*\)|\w+(, \w+)*\n)")
_MAX_DEPTH = 4
_MAX_IMPORTERS = 8


class Reach(NamedTuple):
    """When some code runs, and by fault, when the code around it survives that fault."""

    when: Condition
    survives: dict[str, Condition]


ALWAYS = Reach(True, {})


def within(when: Condition, catches: tuple[Catch, ...], outer: Reach) -> Reach:
    """The reach of a place inside a function, given the reach of that function."""
    if not catches:
        return Reach(both(when, outer.when), outer.survives)
    survives = outer.survives
    for catch in catches:
        survives = {
            f: either(catch.survives.get(f, False), survives.get(catch.becomes.get(f, f), False))
            for f in FAULTS
        }
    return Reach(both(when, outer.when), {f: c for f, c in survives.items() if c is not False})


class Callers:
    def __init__(self, program: Program, index: EngineIndex) -> None:
        self._program = program
        self._index = index
        self._known: dict[Unit, Reach] = {}
        self._outcomes = program.outcomes()
        self._gated = {
            name
            for walked in program.walked.values()
            for name, calls in walked.calls.items()
            if any(not isinstance(call.when, bool) for call in calls)
        }

    def reach(self, unit: Unit, depth: int = 0) -> Reach:
        """What all calls of a function have in common. A function that none calls is an entry."""
        if unit not in self._known:
            self._known[unit] = ALWAYS
            if unit.kind == "module":
                self._known[unit] = self._from_importers(unit, depth)
            elif self._may_be_protected(unit, depth):
                self._known[unit] = self._from_callers(_called_as(unit), depth)
        return self._known[unit]

    def _from_importers(self, module: Unit, depth: int) -> Reach:
        """A module's top level is protected if every import of it is, and one by a `try`."""
        last, found = module.name.rpartition(".")[2], None
        is_package = self._index.files[module.name].endswith("/__init__.py")
        if is_package or depth > _MAX_DEPTH or not self._index.is_tried(module.name):
            return ALWAYS
        for name in self._index.loading(module.name):
            other = self._program.open(name)
            if other is None or re.search(rf"[\"']{re.escape(module.name)}[\"':]", other.text):
                return ALWAYS
            for unit in list(self._program.mentioning(other, last)):
                for place in self._program.ensure(unit).imports.get(module.name, []):
                    reach = within(place.when, place.catches, self.reach(unit, depth + 1))
                    found = reach if found is None else _merged(found, reach)
                    if found == ALWAYS:
                        return ALWAYS
        return found or ALWAYS

    def _may_be_protected(self, unit: Unit, depth: int) -> bool:
        """A cheap test that spares parsing the callers of most functions."""
        if unit.kind != "def" or depth > _MAX_DEPTH:
            return False
        if (unit := _called_as(unit)).name.startswith("__"):
            return False
        if unit.name in self._gated or unit.name in self._index.tried_in_relevant:
            return True
        assert unit.parent
        if unit.parent.kind == "module":
            importers = self._index.importing(unit.name) + self._index.importing(
                unit.module.name.rpartition(".")[2]
            )
            if any(unit.name in self._index.tried(m) for m in importers[:_MAX_IMPORTERS]):
                return True
        first = next(self._mentioning(unit, unit.module), None) if unit.kind == "def" else None
        return first is not None and self._may_be_protected(first, depth + 1)

    def _mentioning(self, unit: Unit, module: Unit) -> Iterator[Unit]:
        found = self._program.mentioning(module, unit.name)
        return (other for other in found if other is not unit and _mentions(other, unit.name))

    def _from_callers(self, unit: Unit, depth: int) -> Reach:
        assert unit.parent
        found: Reach | None = None
        callers = []
        for name in self._neighbours(unit):
            if (module := self._program.open(name)) is None:
                return ALWAYS
            for caller in self._mentioning(unit, module):
                if not self._may_protect(caller, unit.name, depth):
                    return ALWAYS
                callers.append(caller)
        for caller in sorted(callers, key=lambda caller: caller not in self._program.walked):
            for reach in self._calls_in(caller, unit.name, depth):
                found = reach if found is None else _merged(found, reach)
                if found == ALWAYS:
                    return ALWAYS
        return found or ALWAYS

    def _neighbours(self, unit: Unit) -> Iterator[str]:
        """The modules that may call a function, its own first."""
        assert unit.parent
        home, word = unit.module.name, f".{unit.name}".encode()
        yield home
        if unit.parent.kind == "module":
            yield from self._index.importers(home, unit.name, relevant_only=False)
            return
        named = self._index.naming(home, unit.parent.name, unit.name, as_base=False)
        yield from named
        for other, data in self._index.relevant.items() if unit.name[0] != "_" else ():
            if other != home and other not in named and word in data:
                yield other

    def _may_protect(self, caller: Unit, name: str, depth: int) -> bool:
        """By its text: it imports the function, has a `try` or a probe, or is itself protected."""
        return (
            caller.kind == "module"
            or name in self._index.tried(caller.module.name)
            or caller in self._program.walked
            or any(outcome in caller.text for outcome in self._outcomes)
            or self._may_be_protected(caller, depth + 1)
        )

    def _calls_in(self, caller: Unit, name: str, depth: int) -> list[Reach]:
        self._program.ensure(caller)
        self._program.run_queue()
        calls = self._program.walked[caller].calls.get(name, [])
        if _escapes(caller, name):
            return [ALWAYS]
        outer = self.reach(caller, depth + 1) if calls else ALWAYS
        return [within(call.when, call.catches, outer) for call in calls]


def _called_as(function: Unit) -> Unit:
    """A constructor is called by the name of its class, unless the class also makes its own."""
    cls = function.parent
    return cls if cls and function.name == "__init__" and "cls(" not in cls.text else function


def _mentions(unit: Unit, name: str) -> bool:
    """A parent's text holds the stub of its child, which is no mention of it."""
    text = unit.own_text
    return name in text and has_word(text.replace(f"def {name}(", ""), name)


def _merged(a: Reach, b: Reach) -> Reach:
    survives = {f: both(cond, b.survives[f]) for f, cond in a.survives.items() if f in b.survives}
    return Reach(either(a.when, b.when), survives)


def _may_be_on(node: ast.AST, lines: list[int]) -> bool:
    if not isinstance(node, ast.stmt) or isinstance(node, Definition):
        return True
    return any(node.lineno <= line <= (node.end_lineno or line) for line in lines)


def _escapes(unit: Unit, name: str) -> bool:
    """Whether the function is renamed or passed on, so that its calls cannot all be seen."""
    rest = unit.own_text.replace(f"{name}(", "(")
    if not has_word(rest, name):
        return False
    if unit.kind == "module" and not has_word(_PLAIN_IMPORT.sub("", rest), name):
        return False
    try:
        nodes: list[ast.AST] = [unit.node]
    except UnreadableError:
        return True
    lines = [n for n, line in enumerate(unit.own_text.split("\n"), unit.line) if name in line]
    for node in nodes:  # it grows meanwhile
        nodes += [child for child in ast.iter_child_nodes(node) if _may_be_on(child, lines)]
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return any(
        name in (getattr(node, "id", None), getattr(node, "attr", None))
        or (isinstance(node, ast.alias) and node.name == name and bool(node.asname))
        for node in nodes
        if node not in called
    )
