"""The parts of an engine that have been read so far, and what flows between them.

A *cell* is a module's global, a class's attribute or a function's result. When a cell turns out
to carry something of the library, the definitions that mention its name are read next. Nothing
else in the engine is parsed.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kmatrix.contract.conditions import Condition
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine.index import EngineIndex
from kmatrix.contract.engine.values import UNKNOWN, Value
from kmatrix.contract.model import Unresolved
from kmatrix.contract.outline import Unit, UnreadableError, has_word
from kmatrix.contract.uses import Use

RESULT = "return"
# What a use can raise, and then what a handler may turn that into.
LIBRARY_FAULTS = ("module", "name", "attribute", "call", "value")
FAULTS = (*LIBRARY_FAULTS, "runtime", "unnamed")
# What a value carries: nothing, the outcome of a probe, an object of the engine that shows a part
# of the library, or such a part itself. The more it carries, the further it is followed.
NOTHING, OUTCOME, HOLDER, DIRECT = range(4)
_MAX_WALKS = 12
_SHORT = 1500
_KEEPING = re.compile(r"\n\s*(?:return |global |self\.|cls\.)(?:.*\(\n(?:.*\n){0,5})?.*")

Slot = tuple[Unit, str]


class Catch:
    """One `try`: the faults that it takes, and under what condition it survives each."""

    def __init__(self, faults: set[str]) -> None:
        self.faults = faults
        self.survives: dict[str, Condition] = {}
        self.becomes: dict[str, str] = {}  # by fault, the one that its handler raises instead
        self.facts: list[tuple[str, bool | str]] = []  # what the body needed, by fault
        self.other_causes: set[str] = set()  # faults that may arise without the library


class CallContext(NamedTuple):
    when: Condition
    catches: tuple[Catch, ...]


class WalkResult:
    """All that one walk of one definition found."""

    def __init__(self) -> None:
        self.uses: list[tuple[Use, tuple[Catch, ...]]] = []
        self.unresolved: list[Unresolved] = []
        self.asked: list[Unresolved] = []  # unresolved unless a caller has been followed in
        self.writes: dict[Slot, Value] = {}
        self.calls: dict[str, list[CallContext]] = defaultdict(list)
        self.imports: dict[str, list[CallContext]] = defaultdict(list)  # of the engine's modules
        self.patched: dict[str, int] = {}  # library paths that the engine assigns to, and where
        self.mentioned: set[str] = set()  # library paths that were loaded by name
        self.forwards = False  # what it uses depends on its arguments


class Program:
    """With no index, a file of the library is read alone, and its own names count as uses."""

    def __init__(
        self, library: str, index: EngineIndex | None, walk: "Callable[[Program, Unit], WalkResult]"
    ) -> None:
        self.library = library
        self.index = index
        self.files: dict[str, str] = dict(index.files) if index else {}
        self.modules: dict[str, Unit | None] = {}
        self.walked: dict[Unit, WalkResult] = {}
        self.unresolved: list[Unresolved] = []
        self.entered: dict[Unit, Condition] = {}  # when a definition is made at all
        self.bases: dict[Unit, list[Value]] = {}
        self.forwarders: set[Unit] = set()
        self.inlined: set[Unit] = set()
        self._walk = walk
        self._walks: Counter[Unit] = Counter()
        self._queue: dict[Unit, None] = {}
        self._written: dict[Slot, dict[Unit, Value]] = defaultdict(dict)
        self._values: dict[Slot, Value] = {}
        self._readers: dict[Slot, dict[Unit, None]] = defaultdict(dict)
        self._spread: dict[Slot, int] = {}
        self._carriers: dict[Unit, int] = {}

    def open(self, name: str) -> Unit | None:
        """A module of the engine with its top level read; None if there is none to read."""
        if name not in self.modules and self.index and name in self.files:
            self.modules[name] = None
            try:
                self.add(Unit.of_module(name, self.index.read(name)), self.files[name])
            except UnreadableError as error:
                self.unresolved.append(Unresolved(self.files[name], error.line, "", error.reason))
        return self.modules.get(name)

    def add(self, module: Unit, file: str) -> None:
        _ = module.children  # raises if it does not parse
        self.files[module.name] = file
        self.modules[module.name] = module
        self.ensure(module)

    def ensure(self, unit: Unit) -> WalkResult:
        return self.walked[unit] if unit in self.walked else self._run(unit)

    def enqueue(self, unit: Unit) -> None:
        self._queue[unit] = None

    def run_queue(self) -> None:
        while self._queue:
            self._run(next(iter(self._queue)))

    def matching(self, unit: Unit, test: Callable[[str], object], part: str = "") -> Iterator[Unit]:
        """The definitions in `unit`, itself included, whose own text passes a test.

        `part` is in any text that passes, and is much quicker to look for.
        """
        if not test(unit.text):
            return
        try:
            children = unit.children
        except UnreadableError:
            children = {}  # the walk reports it
        if not children or test(unit.own_text):
            yield unit
        for child in [child for child in children.values() if part in child.text]:
            yield from self.matching(child, test, part)

    def mentioning(self, unit: Unit, name: str, prefix: str = "") -> Iterator[Unit]:
        word = prefix + name
        return self.matching(unit, lambda text: word in text and has_word(text, name), word)

    def read(self, owner: Unit, name: str, reader: Unit) -> Value | None:
        self._readers[owner, name][reader] = None
        value = self._values.get((owner, name))
        if value is None or value is UNKNOWN or (owner, name) in self._spread:
            return value
        return UNKNOWN if name == RESULT else v.widened(value)

    def outcomes(self) -> set[str]:
        """The names under which the outcomes of probes are known."""
        return {name for (_, name), level in self._spread.items() if level == OUTCOME} - {RESULT}

    def names(self, module: Unit) -> list[str]:
        """The globals of a module that carry something."""
        return [name for owner, name in self._spread if owner is module]

    def carries(self, value: Value, depth: int = 0) -> int:
        if value is UNKNOWN:
            return NOTHING
        level = max((self._atom_carries(atom, depth) for atom in value), default=NOTHING)
        if level or all(cond is True for cond in value.values()):
            return level
        true, false = v.truthy(value), v.falsy(value)
        return OUTCOME if true != false and not isinstance(true, bool) else NOTHING

    def _atom_carries(self, atom: v.Atom, depth: int) -> int:
        if type(atom) is v.Defined:
            is_class = atom.unit.kind == "class" and not atom.instance
            return NOTHING if is_class else self._carriers.get(atom.unit, NOTHING)
        if type(atom) is v.String:
            return DIRECT if atom.text.startswith(f"{self.library}.") else NOTHING
        if type(atom) is v.Items and depth < 3:
            return max((self.carries(item, depth + 1) for item in atom.values()), default=NOTHING)
        if type(atom) is v.Closure and depth < 3:
            return self.carries(atom.result, depth + 1)
        return (
            DIRECT if isinstance(atom, v.Ref | v.Partial | v.Parameters | v.DirListing) else NOTHING
        )

    def _run(self, unit: Unit) -> WalkResult:
        if unit.parent:
            self.ensure(unit.parent)
        self._queue.pop(unit, None)
        self._walks[unit] += 1
        earlier = self.walked.setdefault(unit, WalkResult())
        if self._walks[unit] > _MAX_WALKS:
            return earlier
        try:
            walked = self._walk(self, unit)
        except (UnreadableError, RecursionError) as error:
            walked = WalkResult()
            known = isinstance(error, UnreadableError) and (error.line, error.reason)
            line, reason = known or (unit.line, "is nested too deeply to follow")
            walked.unresolved.append(Unresolved(self.files[unit.module.name], line, "", reason))
        self.walked[unit] = walked
        if not walked.forwards and self.index:
            unit.forget()
        if walked.forwards:
            self.forwarders.add(unit)
        self._publish(unit, walked)
        return walked

    def _publish(self, unit: Unit, walked: WalkResult) -> None:
        changed = []
        for slot, value in walked.writes.items():
            writers = self._written[slot]
            writers[unit] = value
            merged = value if len(writers) == 1 else v.union(writers.values())
            if slot[0] not in writers:
                merged = v.union([merged, v.NONE])  # until a function has set it
            changed.append((slot, merged != self._values.get(slot)))
            self._values[slot] = merged
        if self.index is None:
            return
        for slot, is_new in changed:
            level = self.carries(self._values[slot])
            if slot[1] == RESULT and unit in self.forwarders:
                level = DIRECT
            rose = level > self._spread.get(slot, NOTHING)
            if rose or (is_new and slot in self._spread):
                self._queue.update(self._readers[slot])
            if rose:
                self._spread[slot] = level
                self._enqueue_readers(slot, level)

    def _enqueue_readers(self, slot: Slot, level: int) -> None:
        """Queue every definition that may read a cell which has begun to carry something."""
        owner, name = slot
        if owner.kind == "def":
            self._carry(owner, level)
            return
        is_member = owner.kind == "class"
        is_static = is_member and _is_static(owner, name)
        if is_member and level == DIRECT and name[0] != "_" and not is_static:
            self._carry(owner, HOLDER)
        for other in self._reader_modules(owner, name, level, is_static):
            if (module := self.open(other)) is None:
                continue
            if not is_member and module is not owner and "import *" in module.own_text:
                self.enqueue(module)
            for unit in self.mentioning(module, name, "." * is_member):
                is_used = level > OUTCOME or unit in self.walked
                if unit is not owner and (is_used or _may_keep(unit, name)):
                    self.enqueue(unit)

    def _reader_modules(self, owner: Unit, name: str, level: int, is_static: bool) -> list[str]:
        """The modules in which to look for readers of a cell."""
        assert self.index
        home = owner.module.name
        if owner.kind == "module":
            return [home, *self.index.importers(home, name, relevant_only=level == HOLDER)]
        # Whoever holds an instance has been queued for getting it, which leaves subclasses.
        others = self.index.naming(home, owner.name, name, as_base=not is_static)
        # A guard matters only where there are uses, and those modules are open.
        return [home, *(other for other in others if level > OUTCOME or other in self.modules)]

    def _carry(self, unit: Unit, level: int) -> None:
        if unit.parent and level > self._carriers.get(unit, NOTHING):
            self._carriers[unit] = level
            self._spread[unit.parent, unit.name] = level
            self._enqueue_readers((unit.parent, unit.name), level)


def _is_static(cls: Unit, name: str) -> bool:
    """Whether a member is reached through its class, with no instance."""
    child = next((unit for unit in cls.children.values() if unit.name == name), None)
    if child is None:
        return f"self.{name}" not in cls.text
    return bool({"classmethod", "staticmethod"}.intersection(child.decorators))


def _may_keep(unit: Unit, name: str) -> bool:
    """Whether a definition may store or return the outcome of a probe, and not just test it."""
    if unit.kind != "def" or len(unit.text) < _SHORT:
        return True
    return any(name in statement for statement in _KEEPING.findall(unit.text))
