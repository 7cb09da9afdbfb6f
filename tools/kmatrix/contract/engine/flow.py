"""Branches, loops and `try`: which statements are reached, and when."""

import ast
from abc import abstractmethod
from typing import NamedTuple

from kmatrix.contract.conditions import Condition, any_of, both, either, negated
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine.calls import Calls
from kmatrix.contract.engine.frame import Frame
from kmatrix.contract.engine.program import FAULTS, Catch, Program
from kmatrix.contract.engine.values import UNKNOWN, Value
from kmatrix.contract.outline import Unit, dotted

_ANY_FAULT = {*FAULTS, "other"}
_FAULTS = {
    "ModuleNotFoundError": {"module"},
    "ImportError": {"module", "name"},
    "AttributeError": {"attribute"},
    "TypeError": {"call"},
    "RuntimeError": {"runtime", "other"},
    "ValueError": {"value", "other"},
    "Exception": _ANY_FAULT,
    "BaseException": _ANY_FAULT,
}
_RAISED = {
    "ModuleNotFoundError": "module",
    "ImportError": "name",
    "AttributeError": "attribute",
    "TypeError": "call",
    "RuntimeError": "runtime",
    "NotImplementedError": "runtime",
    "ValueError": "value",
}


class Branch(NamedTuple):
    """How one way through a statement ended: "" if it goes on, or "raised" or "left"."""

    env: dict[str, Value]
    when: Condition
    ended: str
    passed: Condition = True


class Flow(Calls):
    def __init__(self, program: Program, unit: Unit, caller: Frame | None = None) -> None:
        super().__init__(program, unit, caller)
        self.ended = ""
        self.returned: list[Value] = []
        self.exits: list[Condition] = []  # of each `return`, `break` and `continue`
        self._jumps: dict[type, list[Branch]] = {ast.Break: [], ast.Continue: []}

    @abstractmethod
    def assign(self, target: ast.expr, value: Value) -> None: ...

    def block(self, body: list[ast.stmt]) -> None:
        for node in body:
            if self.ended:
                return
            if handler := self.handlers.get(type(node)):
                handler(self, node)

    def _branch(self, env: dict[str, Value], when: Condition, body: list[ast.stmt]) -> Branch:
        self.env, self.when, self.ended = dict(env), when, ""
        outer, self.branches = self.branches, (*self.branches, object())
        self.block(body)
        self.branches = outer
        return Branch(self.env, self.when, self.ended)

    def _join(self, branches: list[Branch]) -> None:
        """Go on after any of the branches. One that raises protects nothing that follows."""
        live = [branch for branch in branches if not branch.ended]
        counted = [branch for branch in branches if branch.ended != "left"]
        self.when = any_of(both(branch.when, branch.passed) for branch in counted)
        self.ended = "" if live else "raised" if counted == branches else "left"
        if not live:
            return
        self.env = dict(live[0].env)
        differing = {
            name: None for b in live[1:] for name, x in b.env.items() if self.env.get(name) is not x
        }
        for name in differing:
            self.env[name] = v.union(_leaving(b, name) for b in live if name in b.env)

    def on_If(self, node: ast.If) -> None:
        true, false = self.test(node.test)
        env, when, flags, in_branch = self.env, self.when, self.flags, self.in_branch
        self.in_branch = self.unit.kind == "def"
        starts = both(when, true), both(when, false)
        self.flags = flags | _flags(node.test)
        body = self._branch(env, starts[0], node.body)
        self.flags = flags
        other = self._branch(env, starts[1], node.orelse)
        self.in_branch = in_branch
        self._join([body, other])
        if (body.when, other.when) == starts and "left" not in (body.ended, other.ended):
            self.when = when

    def on_Match(self, node: ast.Match) -> None:
        self.evaluate(node.subject)
        env, when = self.env, self.when
        branches = [Branch(env, when, "")]
        for case in node.cases:
            self.env, self.when = env, when
            for part in ast.walk(case.pattern):
                if isinstance(part, ast.MatchValue):
                    self.evaluate(part.value)
            true = self.test(case.guard)[0] if case.guard else True
            branches.append(self._branch(env, both(when, true), case.body))
        self._join(branches)

    def on_For(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        outer, self._jumps = self._jumps, {ast.Break: [], ast.Continue: []}
        elements = None if isinstance(node, ast.While) else self.looped(node.iter)
        if elements is None:
            self.env = self.widened_env()
        skipped = [] if elements else [Branch(dict(self.env), self.when, "")]
        for element in elements or [UNKNOWN]:
            if isinstance(node, ast.While):
                self.when = both(self.when, self.test(node.test)[0])
            else:
                self.assign(node.target, element)
            turn = self._branch(self.env, self.when, node.body)
            self._join([turn, *self._jumps[ast.Continue], *skipped])
            self._jumps[ast.Continue] = []
            if self.ended:
                break
        breaks, self._jumps = self._jumps[ast.Break], outer
        self.block(node.orelse)
        self._join([Branch(self.env, self.when, self.ended), *breaks])

    on_AsyncFor = on_While = on_For

    def on_Break(self, node: ast.Break | ast.Continue) -> None:
        self._jumps[type(node)].append(Branch(dict(self.env), self.when, "", self.passed))
        self.exits.append(both(self.when, self.passed))
        self.ended = "left"

    on_Continue = on_Break

    def on_Return(self, node: ast.Return) -> None:
        value = self.evaluate(node.value) if node.value else v.NONE
        self.exits.append(both(self.when, self.passed))
        self.returned.append(v.gate(value, self.exits[-1]))
        self.ended = "left"

    def on_Raise(self, node: ast.Raise) -> None:
        if node.exc:
            self.evaluate(node.exc)
        self.may_fail(*_ANY_FAULT)
        self.ended = "raised"

    def on_With(self, node: ast.With | ast.AsyncWith) -> None:
        suppressed: list[ast.expr] = []
        for item in node.items:
            manager = item.context_expr
            self.evaluate(manager)
            if isinstance(manager, ast.Call) and dotted(manager.func).endswith("suppress"):
                suppressed += manager.args
            if item.optional_vars:
                self.assign(item.optional_vars, UNKNOWN)
        if suppressed:
            handler = ast.ExceptHandler(ast.Tuple(suppressed, ast.Load()), None, [])
            self.on_Try(ast.Try(node.body, [handler], [], []))
        else:
            self.block(node.body)

    on_AsyncWith = on_With

    def on_Try(self, node: ast.Try) -> None:
        env, when, passed, outer = self.env, self.when, self.passed, self.catches
        taken = [_faults(handler.type) for handler in node.handlers]
        catch = Catch(set().union(*taken))
        self.catches = (*outer, catch)
        tried = self._branch(env, when, node.body)
        self.catches, held, self.passed = outer, self.passed, passed
        if node.orelse and not tried.ended:
            tried = self._branch(tried.env, both(tried.when, held), node.orelse)
        branches = [tried._replace(passed=held)]
        for handler, faults in zip(node.handlers, taken, strict=True):
            first_exit = len(self.exits)
            start = tried.env | env | ({handler.name: UNKNOWN} if handler.name else {})
            end = self._branch(start, both(when, _entered(catch, faults)), handler.body)
            survives = either(any_of(self.exits[first_exit:]), not end.ended and end.when)
            raised = _raised(handler.body[-1]) if handler.body else ""
            for fault in faults - catch.survives.keys():
                catch.survives[fault], catch.becomes[fault] = survives, raised or fault
            branches.append(end)
        self._join(branches)
        if tried.when == when and not any(branch.ended == "left" for branch in branches):
            self.when = when
        if node.finalbody:
            ended, after = self.ended, self.when
            last = self._branch(self.env, when, node.finalbody)
            self.ended, self.when = last.ended or ended, after

    on_TryStar = on_Try


def _leaving(branch: Branch, name: str) -> Value:
    """A variable at a branch's end. An import that held stays bound if a later one fails."""
    value = v.gate(branch.env[name], branch.when)
    if branch.passed is True:
        return value
    return {a: c if type(a) is v.Ref else both(c, branch.passed) for a, c in value.items()}


def _entered(catch: Catch, faults: set[str]) -> Condition:
    """When a handler of these faults runs."""
    facts = [fact for fault, fact in catch.facts if fault in faults]
    return True if not facts or faults & catch.other_causes else any_of(map(negated, facts))


def _raised(last: ast.stmt) -> str:
    """The fault that a handler ends by raising in place of the one that it caught."""
    if isinstance(last, ast.Raise) and isinstance(last.exc, ast.Call):
        return _RAISED.get(dotted(last.exc.func), "unnamed")
    return ""


def _faults(caught: ast.expr | None) -> set[str]:
    if caught is None:
        return _ANY_FAULT
    names = caught.elts if isinstance(caught, ast.Tuple) else [caught]
    return set().union(*(_FAULTS.get(dotted(name), {"other"}) for name in names))


def _flags(test: ast.expr) -> frozenset[str]:
    """The plain names that must be true for a test to pass."""
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        return frozenset().union(*map(_flags, test.values))
    name = dotted(test.func if isinstance(test, ast.Call) else test)
    return frozenset([name] if name else [])
