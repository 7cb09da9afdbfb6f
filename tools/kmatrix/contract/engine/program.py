"""Decide which definitions of an engine to walk, and pass values between them.

Values pass through *slots*: a module's globals, a class's attributes and a function's result. When
a slot turns out to carry something from the library, the definitions that mention its name are
queued. Nothing else in the engine is parsed.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kmatrix.contract.conditions import Condition, facts
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine import versions
from kmatrix.contract.engine.index import EngineIndex
from kmatrix.contract.engine.results import RESULT, Slot, WalkResult
from kmatrix.contract.engine.values import UNKNOWN, Value
from kmatrix.contract.model import TOO_DEEP, UnreadableError, Unresolved
from kmatrix.contract.outline import Unit, has_word
from kmatrix.contract.platforms import Platform, PlatformTests
from kmatrix.contract.progress import report
from kmatrix.contract.spacing import has_attribute, spaced
from kmatrix.contract.uses import ELSEWHERE

# How much of the library a value carries. The higher the level, the further it is followed.
NOTHING = 0
TEST_RESULT = 1  # the result of a feature test
# An attribute of a library's object. Most are plain data, such as `config.hidden_size`, which
# spreads through a whole engine. It is followed only to where it is called, as a method would be.
FIELD = 2
HOLDER = 3  # an object of the engine with a part of the library among its public attributes
DIRECT = 4  # a part of the library, or the name of one

# A definition is walked again whenever a slot that it reads changes, up to this many times.
_MAX_WALKS = 12
# How deep to look into nested containers and closures.
_MAX_NESTING = 3
# A function with less source than this is walked without first searching its text.
_SHORT_FUNCTION = 1500
# A statement that may let a value out of a function, with up to six lines of its arguments.
_STORE_OR_RETURN = re.compile(
    spaced(r"[\n;:]\s*(?:return\b|global\b|self~\.|cls~\.)(?:.*[(\\]\n(?:.*\n){0,5})?.*")
)
_OWN_ATTRIBUTE = re.compile(spaced(r"self~\.~(\w+)"))
_STAR_IMPORT = re.compile(spaced(r"import~\*"))


class Program:
    """The definitions that have been walked so far, the values of their slots, and the queue.

    With no `index`, it holds a single file of the library itself. Nothing is queued then, and the
    file's own top-level names count as uses.
    """

    def __init__(
        self,
        library: str,
        index: EngineIndex | None,
        walk: "Callable[[Program, Unit], WalkResult]",
        platform: Platform | None = None,
    ) -> None:
        self.library = library
        self.platform = platform  # code for any other platform is reached only `ELSEWHERE`
        self.platform_tests: dict[Unit, PlatformTests] = {}  # by module
        self.index = index
        self.files: dict[str, str] = dict(index.files) if index else {}
        self.modules: dict[str, Unit | None] = {}  # those opened; None if it does not parse
        self.walked: dict[Unit, WalkResult] = {}
        self.unresolved: list[Unresolved] = []
        self.defined_when: dict[Unit, Condition] = {}  # when its `def` or `class` statement runs
        self.bases: dict[Unit, list[Value]] = {}
        self.forwarders: set[Unit] = set()  # functions whose uses depend on their arguments
        self.inlined: set[Unit] = set()  # functions that were walked with a caller's arguments
        # For a constructor and what it is handed, the one definition whose walk follows that call.
        self.constructed_by: dict[object, Unit] = {}
        self._walk = walk
        self._walk_counts: Counter[Unit] = Counter()
        self._queue: dict[Unit, None] = {}  # an ordered set, as is each entry of `_readers`
        self._readers: dict[Slot, dict[Unit, None]] = defaultdict(dict)
        self._writes: dict[Slot, dict[Unit, Value]] = defaultdict(dict)  # by writer
        self._values: dict[Slot, Value] = {}  # the union of each slot's writes
        self._slot_levels: dict[Slot, int] = {}  # only for slots that carry something
        self._carrying_names: dict[Unit, list[str]] = defaultdict(list)  # of those slots, by owner
        self._unit_levels: dict[Unit, int] = {}  # what a function's result or an instance carries
        self._sought: deque[tuple[Slot, int]] = deque()  # slots, with levels, that await a search
        self._is_seeking = False

    def open(self, name: str) -> Unit | None:
        """Return a module with its top level walked, or None if it is absent or unreadable."""
        if name not in self.modules and self.index and name in self.files:
            self.modules[name] = None
            with self.noting_errors(name):
                self.add(Unit.of_module(name, self.index.read(name)), self.files[name])
        return self.modules.get(name)

    @contextmanager
    def noting_errors(self, module: str) -> Iterator[None]:
        """Record that a module is unreadable if the block fails to read it, and carry on."""
        try:
            yield
        except UnreadableError as error:
            self.unresolved.append(Unresolved(self.files[module], error.line, "", error.reason))
        except RecursionError:
            self.unresolved.append(Unresolved(self.files[module], 1, "", TOO_DEEP))

    def add(self, module: Unit, file: str) -> None:
        """Add a module and walk its top level. Raises UnreadableError if it does not parse."""
        _ = module.children  # parses it, before anything is recorded
        self.files[module.name] = file
        self.modules[module.name] = module
        if self.platform:
            self.platform_tests[module] = PlatformTests(self.platform, module)
            # The first part is the engine's own name, which says nothing of this module.
            if self.platform.is_only_for_others(module.name.partition(".")[2]):
                self.defined_when[module] = ELSEWHERE
        if self.index:
            report(f"reading the engine: {len(self.modules)} modules parsed")
        self.ensure_walked(module)

    def ensure_walked(self, unit: Unit) -> WalkResult:
        """Return the result of a definition's latest walk, walking it now if there is none."""
        return self.walked[unit] if unit in self.walked else self._run(unit)

    def enqueue(self, unit: Unit) -> None:
        """Have `run_queue` walk a definition, even if it was walked before."""
        self._queue[unit] = None

    def run_queue(self) -> None:
        """Walk the queued definitions, and those that they queue in turn."""
        while self._queue:
            self._run(next(iter(self._queue)))

    def read(self, owner: Unit, name: str, reader: Unit) -> Value | None:
        """Return a slot's value, or None if it has none. `reader` is queued when it changes."""
        slot = owner, name
        self._readers[slot][reader] = None
        value = self._values.get(slot)
        if value is None or value is UNKNOWN:
            return value
        if slot in self._slot_levels:
            return v.copied(value) if name == RESULT else value  # each call makes a new dict
        # This slot's readers are not queued when it changes, so they must not rely on its value.
        return UNKNOWN if name == RESULT else v.widened(value)

    def test_result_names(self) -> set[str]:
        """Return the names of the variables and functions that give a feature test's result."""
        names = {name for (_, name), level in self._slot_levels.items() if level == TEST_RESULT}
        return names - {RESULT}

    def carrying_globals(self, module: Unit) -> list[str]:
        """Return the globals of a module that carry something from the library."""
        return self._carrying_names.get(module, [])

    def carries(self, value: Value, depth: int = 0) -> int:
        """Return how much of the library a value carries, from `NOTHING` to `DIRECT`."""
        if value is UNKNOWN:
            return NOTHING
        level = max((self._atom_carries(atom, depth) for atom in value), default=NOTHING)
        if level or all(cond is True for cond in value.values()):
            return level
        if versions.labels(value):
            return TEST_RESULT
        true, false = v.truthy(value), v.falsy(value)
        depends_on_library = true != false and any(fact != ELSEWHERE for fact in facts(true))
        return TEST_RESULT if depends_on_library else NOTHING

    def _atom_carries(self, atom: v.Atom, depth: int) -> int:
        if type(atom) is v.Defined:
            is_class = atom.unit.kind == "class" and not atom.instance
            return NOTHING if is_class else self._unit_levels.get(atom.unit, NOTHING)
        if type(atom) is v.String:
            return DIRECT if atom.text.startswith(f"{self.library}.") else NOTHING
        if type(atom) is v.Items and depth < _MAX_NESTING:
            return max((self.carries(item, depth + 1) for item in atom.values()), default=NOTHING)
        if type(atom) is v.Closure and depth < _MAX_NESTING:
            return self.carries(atom.result, depth + 1)
        if type(atom) is v.Version:
            return NOTHING if atom.text else TEST_RESULT
        if isinstance(atom, v.Ref | v.Partial | v.SignatureView | v.DirListing):
            return FIELD if v.is_field(atom) else DIRECT
        return NOTHING

    def _run(self, unit: Unit) -> WalkResult:
        """Walk a definition, after those around it, and publish what it writes."""
        if unit.parent:
            self.ensure_walked(unit.parent)
        self._queue.pop(unit, None)
        self._walk_counts[unit] += 1
        # The empty result keeps a definition that needs itself from being walked without end.
        previous = self.walked.setdefault(unit, WalkResult())
        if self._walk_counts[unit] > _MAX_WALKS:
            return previous
        try:
            result = self._walk(self, unit)
        except UnreadableError as error:
            result = self._failed_walk(unit, error.line, error.reason)
        except RecursionError:
            result = self._failed_walk(unit, unit.line, TOO_DEEP)
        self.walked[unit] = result
        if result.depends_on_arguments:
            self.forwarders.add(unit)  # it keeps its tree, to be walked again for each caller
        elif unit.kind == "def" or not self.index:  # an engine's modules are often walked again
            unit.forget()
        changed = {
            # A call's result is followed only within the definition that made the call.
            slot: self._write(slot, unit, v.forgetting(value, v.is_result))
            for slot, value in result.writes.items()
        }
        if self.index:
            for slot, has_changed in changed.items():
                self._propagate(slot, unit, has_changed)
        return result

    def _failed_walk(self, unit: Unit, line: int, reason: str) -> WalkResult:
        result = WalkResult()
        result.unresolved.append(Unresolved(self.files[unit.module.name], line, "", reason))
        return result

    def _write(self, slot: Slot, writer: Unit, value: Value) -> bool:
        """Record what one definition writes to a slot. Return whether the slot's value changed."""
        writes = self._writes[slot]
        owner, _ = slot
        earlier, writes[writer] = writes.get(writer), value
        if earlier == value and writer is not owner:
            return False
        if len(writes) == 1:
            merged = value
        elif earlier is None and writer is not owner:
            merged = v.union([self._values[slot], value])  # a slot may have hundreds of writers
        else:
            merged = v.union(writes.values())
        if owner not in writes:
            merged = v.union([merged, v.NONE])  # it is unset until one of the writers has run
        has_changed = merged != self._values.get(slot)
        self._values[slot] = merged
        return has_changed

    def _propagate(self, slot: Slot, writer: Unit, has_changed: bool) -> None:
        """Queue the known readers of a slot that was written, and seek more if it carries more."""
        level = self.carries(self._values[slot])
        if slot[1] == RESULT and level == FIELD:
            level = NOTHING
        if slot[1] == RESULT and writer in self.forwarders:
            level = DIRECT  # so that its callers are walked
        carries_more = level > self._slot_levels.get(slot, NOTHING)
        if carries_more or (has_changed and slot in self._slot_levels):
            readers = (unit for unit in self._readers[slot] if _may_need(unit, slot[1], level))
            self._queue.update(dict.fromkeys(readers))
        if carries_more:
            self._enqueue_readers(slot, level)

    def _enqueue_readers(self, slot: Slot, level: int) -> None:
        """Set a slot's level, and queue every definition that, going by its text, may read it.

        That opens modules, whose own slots have readers in turn. Those wait for the outermost
        call, so that a long chain of imports does not become a deep recursion.
        """
        if slot not in self._slot_levels:
            self._carrying_names[slot[0]].append(slot[1])
        self._slot_levels[slot] = level
        self._sought.append((slot, level))
        if self._is_seeking:
            return
        self._is_seeking = True
        try:
            while self._sought:
                self._seek_readers(*self._sought.popleft())
        finally:
            self._is_seeking = False

    def _seek_readers(self, slot: Slot, level: int) -> None:
        owner, name = slot
        if owner.kind == "def":
            self._mark_carrier(owner, level)
            return
        is_member = owner.kind == "class"
        is_static = is_member and _is_static(owner, name)
        if is_member and level == DIRECT and name[0] != "_" and not is_static:
            self._mark_carrier(owner, HOLDER)
        for module_name in self._reader_modules(owner, name, level, is_static):
            module = self.open(module_name)
            if module is None:
                continue
            if not is_member and module is not owner and _STAR_IMPORT.search(module.own_text):
                self.enqueue(module)
            for unit in units_mentioning(module, name, as_attribute=is_member):
                # A test's result matters only to code that has uses, or that passes the result on.
                may_have_uses = level > TEST_RESULT or unit in self.walked
                is_needed = unit is not owner and _may_need(unit, name, level)
                if is_needed and (may_have_uses or _may_pass_on(unit, name)):
                    self.enqueue(unit)

    def _reader_modules(self, owner: Unit, name: str, level: int, is_static: bool) -> list[str]:
        """Return the modules in which to look for readers of a slot."""
        assert self.index
        home = owner.module.name
        if owner.kind == "module":
            return [home, *self.index.global_users(home, name, relevant_only=level == HOLDER)]
        # Code that holds an instance was queued for getting it, which leaves only subclasses.
        others = self.index.member_users(home, owner.name, name, as_base=not is_static)
        # A guard matters only where there are uses, and those modules are open already.
        return [home, *(other for other in others if level > FIELD or other in self.modules)]

    def _mark_carrier(self, unit: Unit, level: int) -> None:
        """Note that calling a function or class gives something, and queue the code that may."""
        if unit.parent and level > self._unit_levels.get(unit, NOTHING):
            slot = unit.parent, unit.name
            self._unit_levels[unit] = level
            self._enqueue_readers(slot, level)


def units_matching(unit: Unit, test: Callable[[str], object], hint: str = "") -> Iterator[Unit]:
    """Yield the definitions in `unit`, itself included, whose own text passes a test.

    `hint` is some text that every match contains, and that is much quicker to look for.
    """
    if not test(unit.text):
        return
    try:
        children = unit.children
    except UnreadableError:
        children = {}  # walking the unit reports the error
    if not children or test(unit.own_text):
        yield unit
    for child in [child for child in children.values() if hint in child.text]:
        yield from units_matching(child, test, hint)


def units_mentioning(unit: Unit, name: str, *, as_attribute: bool = False) -> Iterator[Unit]:
    """Yield the definitions in `unit`, itself included, that have `name`, after a dot if asked."""

    def mentions(text: str) -> bool:
        return has_word(text, name) and (not as_attribute or has_attribute(text, name))

    return units_matching(unit, mentions, name)


def _is_static(cls: Unit, name: str) -> bool:
    """Return whether a member is reached through its class, with no instance."""
    child = next((unit for unit in cls.children.values() if unit.name == name), None)
    if child is None:
        return not any(own.startswith(name) for own in _OWN_ATTRIBUTE.findall(cls.text))
    return "classmethod" in child.decorators or "staticmethod" in child.decorators


def _may_need(unit: Unit, name: str, level: int) -> bool:
    """Return False if a slot holds a field, and a definition does not call it or a part of it."""
    return level != FIELD or bool(re.search(spaced(rf"{name}~(?:\.~\w+~)?\("), unit.own_text))


def _may_pass_on(unit: Unit, name: str) -> bool:
    """Return whether a definition may store or return `name`, as opposed to only testing it."""
    if unit.kind != "def" or len(unit.text) < _SHORT_FUNCTION:
        return True
    return any(name in statement for statement in _STORE_OR_RETURN.findall(unit.text))
