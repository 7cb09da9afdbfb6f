"""The state of a walk through one function, and how it records uses and looks names up."""

import ast
from abc import ABC, abstractmethod

from kmatrix.contract.conditions import Condition, both
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine.program import RESULT, Catch, Program, WalkResult
from kmatrix.contract.engine.values import UNKNOWN, Defined, Named, Ref, Value
from kmatrix.contract.model import Place, Unresolved
from kmatrix.contract.outline import Unit
from kmatrix.contract.uses import TORCH_OPS, CallShape, Use, binds, exists, symbol

_FAULTS = {"import": ("module", "name"), "attribute": ("attribute",), "call": ("call",)}
_PROPERTIES = {"property", "cached_property"}


class Frame(ABC):
    """`root` is the definition being walked. `unit` differs from it inside an inlined call."""

    def __init__(self, program: Program, unit: Unit, caller: "Frame | None" = None) -> None:
        self.program = program
        self.unit = unit
        self.file = program.files[unit.module.name]
        self.root: Unit = caller.root if caller else unit
        self.out: WalkResult = caller.out if caller else WalkResult()
        self.stack: tuple[Unit, ...] = (*caller.stack, unit) if caller else (unit,)
        self.when: Condition = caller.when if caller else program.entered.get(unit, True)
        self.catches: tuple[Catch, ...] = caller.catches if caller else ()
        self.branches: tuple[object, ...] = caller.branches if caller else (None,)
        self.env: dict[str, Value] = {}
        self.in_nested_scope = False
        self.in_branch: bool = caller.in_branch if caller else False
        self.globals: set[str] = set()
        self.passed: Condition = True  # the uses so far in the `try` around us have held
        self.flags: frozenset[str] = frozenset()
        self.forwarding_for: Place | None = None  # the call whose arguments we pass on
        self.unpacking: tuple[ast.expr | None, int] = (
            None,
            0,
        )  # a value, and its `CallShape.unpacked`

    @abstractmethod
    def evaluate(self, node: ast.expr) -> Value: ...

    @abstractmethod
    def inline(self, unit: Unit, arguments: v.Arguments, site: Place) -> Value:
        """Walk a function of the engine with these arguments, and give what it returns."""

    def at(self, node: ast.expr | ast.stmt) -> Place:
        return Place(self.file, node.lineno)

    def record(
        self,
        kind: str,
        ref: Ref,
        site: Place,
        given: Condition = True,
        shape: CallShape | None = None,
    ) -> None:
        owned = ref.flags & self.flags or self.program.library in self.unit.name.lower()
        shared = ref.shared and not owned
        use = Use(kind, ref.path, *site, self.when, given, {}, shared, shape, self.in_branch)
        self.out.uses.append((use, self.catches))
        if self.catches and kind in _FAULTS:
            self._need(kind, binds(ref.path, shape) if shape else exists(ref.path), given)

    def _need(self, kind: str, fact: bool | str, given: Condition) -> None:
        """Tell the nearest `try` that takes this fault what its body depends on."""
        for catch in reversed(self.catches):
            if faults := catch.faults.intersection(_FAULTS[kind]):
                catch.facts += [(fault, fact) for fault in faults]
                if given is True:
                    self.passed = both(self.passed, fact)
                return

    def may_fail(self, *faults: str) -> None:
        """Something outside the library may raise these."""
        for catch in self.catches:
            catch.other_causes.update(faults)

    def note_unresolved(self, site: Place, path: str, reason: str) -> None:
        self.out.unresolved.append(Unresolved(*site, symbol(path), reason))

    def ask_callers(self, site: Place, path: str, reason: str) -> None:
        """A name is not known here, but may be where this function is called."""
        if len(self.stack) == 1 and self.unit.kind == "def" and not self.in_nested_scope:
            self.out.forwards = True
            self.out.asked.append(Unresolved(*site, symbol(path), reason))
        else:
            self.note_unresolved(site, path, reason)

    def write(self, owner: Unit, name: str, value: Value) -> None:
        value = v.gate(value, both(self.when, self.passed))
        earlier = self.out.writes.get((owner, name))
        self.out.writes[owner, name] = v.union([earlier, value]) if earlier else value

    def bind(self, name: str, value: Value) -> None:
        self.env[name] = value
        if name in self.globals:
            self.write(self.unit.module, name, value)

    def widened_env(self) -> dict[str, Value]:
        """The variables, for code that may run after a plain constant among them has changed."""
        carries = self.program.carries
        return {
            name: value if value is UNKNOWN or carries(value) else v.widened(value)
            for name, value in self.env.items()
        }

    def in_library(self, module: str) -> bool:
        return module.partition(".")[0] == self.program.library

    def named(self, name: str) -> Value:
        """What a dotted name outside the library means."""
        if name in self.program.files:
            return {Named(name): True}
        if name in ("typing.TYPE_CHECKING", "typing_extensions.TYPE_CHECKING"):
            return {False: True}
        if name == TORCH_OPS + self.program.library:
            return {Ref(name): True}
        owner, _, last = name.rpartition(".")
        if module := self.program.modules.get(owner):
            return self.program.read(module, last, self.root) or {Named(name): True}
        return {Named(name): True}

    def opened(self, value: Value) -> Value:
        """The value, with names from the engine's other modules followed to their source."""
        for _ in range(4):
            names = [atom for atom in value if type(atom) is Named]
            found: dict[v.Atom, Value] = {
                a: self.named(a.name) for a in names if self.program.open(_owner(a.name))
            }
            if not found:
                break
            value = v.union(v.gate(found.get(a, {a: True}), cond) for a, cond in value.items())
        return value

    def member(self, cls: Unit, name: str) -> Value:
        """An attribute of a class of the engine, or of an instance of it."""
        value = self._inherited(cls, name, 0) or UNKNOWN
        for atom in value:
            if type(atom) is Defined and _PROPERTIES & {*atom.unit.decorators}:
                return self.result_of(atom.unit)
        return value

    def _inherited(self, cls: Unit, name: str, depth: int) -> Value | None:
        self.program.ensure(cls)
        if value := self.program.read(cls, name, self.root):
            return value
        for base in self.program.bases.get(cls, []) if depth < 8 else []:
            for atom in base:
                if type(atom) is Defined and (value := self._inherited(atom.unit, name, depth + 1)):
                    return value
        return None

    def result_of(self, function: Unit) -> Value:
        return self.program.read(function, RESULT, self.root) or UNKNOWN


def _owner(name: str) -> str:
    return name.rpartition(".")[0]
