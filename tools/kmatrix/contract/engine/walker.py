"""Walk one definition: its parameters, and the scopes nested in it."""

import ast
import re

from kmatrix.contract.conditions import Condition, both, either, facts
from kmatrix.contract.engine import choices, versions
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine.frame import NO_SITE
from kmatrix.contract.engine.operations import container
from kmatrix.contract.engine.program import Program
from kmatrix.contract.engine.results import RESULT, WalkResult
from kmatrix.contract.engine.statements import StatementWalker
from kmatrix.contract.engine.values import UNKNOWN, Arguments, Defined, Entry, Items, Ref, Value
from kmatrix.contract.model import Place
from kmatrix.contract.outline import Definition, Unit, first_line
from kmatrix.contract.spacing import spaced
from kmatrix.contract.uses import ELSEWHERE, step

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp

# The library is not at hand, so a path is taken for a function if its last name is in lower case.
_FUNCTION_PATH = re.compile(r":(.*\.)?[a-z0-9_]+$")


def walk(program: Program, unit: Unit) -> WalkResult:
    """Walk a module's top level, a class's body, or a function with unknown arguments."""
    walker, node = Walker(program, unit), unit.node
    writes = walker.found.writes
    if not isinstance(node, ast.Module):
        walker.walk_header(node)
    if isinstance(node, ast.Module | ast.ClassDef):
        walker.walk_block(node.body)
        for name, value in walker.variables.items():
            writes[unit, name] = _as_class_attribute(value) if unit.kind == "class" else value
    else:
        writes[unit, RESULT] = walker.walk_function(node, walker.receiver(), None)
    return walker.found


class Walker(StatementWalker):
    """The whole interpreter. This last layer handles everything that opens a scope."""

    def walk_header(self, node: Definition) -> None:
        """Evaluate a definition's decorators, and a class's bases."""
        for decorator in node.decorator_list:
            self.evaluate(decorator)
        if not isinstance(node, ast.ClassDef):
            return
        bases = [self.evaluate(base) for base in node.bases]
        if self.in_nested_scope:
            return
        self.program.bases[self.unit] = bases
        if self.program.index and any(any(v.refs(base)) for base in bases):
            # These methods reach the library without naming it.
            for method in self.unit.children.values():
                if re.search(spaced(r"super~\(~\)"), method.text):
                    self.program.enqueue(method)

    def receiver(self) -> list[Entry]:
        """Return the implicit first argument, `self` or `cls`, in a list that may be empty."""
        cls, decorators = self.unit.parent, self.unit.decorators
        if cls is None or cls.kind != "class" or "staticmethod" in decorators:
            return []
        return [Entry({Defined(cls, instance="classmethod" not in decorators): True})]

    def inline(self, unit: Unit, arguments: Arguments, site: Place) -> Value:
        callee, node = Walker(self.program, unit, self), unit.node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            return UNKNOWN
        callee.call_site = site
        if ELSEWHERE in facts(self.program.defined_when.get(unit, True)):
            callee.when = both(callee.when, self.program.defined_when[unit])
        self.program.inlined.add(unit)
        marked = arguments._replace(
            positional=[_with_site(entry, site) for entry in arguments.positional],
            keywords={name: _with_site(entry, site) for name, entry in arguments.keywords.items()},
        )
        return callee.walk_function(node, callee.receiver(), marked)

    def walk_function(
        self, node: FunctionNode, receiver: list[Entry], arguments: Arguments | None
    ) -> Value:
        """Walk a function with one call's arguments, or None for any, and return its result."""
        if arguments is None:
            arguments = Arguments([], {}, more_positional=True, more_keywords=True)
        self._bind_parameters(node.args, receiver, arguments)
        if isinstance(node, ast.Lambda):
            return self.evaluate(node.body)
        self.walk_block(node.body)
        implicit_none = {} if self.ended else v.gate(v.NONE, self.when)
        return choices.merged([*self.returned, (implicit_none, self.tests)], self.root) or UNKNOWN

    def _bind_parameters(
        self, spec: ast.arguments, receiver: list[Entry], arguments: Arguments
    ) -> None:
        """Give each parameter its argument, or else its default or its annotated type."""
        positional = receiver + arguments.positional
        keywords: dict[str | int, Entry] = {}
        keywords.update(arguments.keywords.items())
        may_be_more = arguments.more_positional or arguments.more_keywords
        ordered = spec.posonlyargs + spec.args
        by_position = dict(zip(ordered, positional, strict=False))
        defaults = _defaults(spec)
        bound = {}  # kept apart, since a default must not see the parameters before it
        for parameter in ordered + spec.kwonlyargs:
            default = self.evaluate(defaults[parameter]) if parameter in defaults else UNKNOWN
            entry = by_position.get(parameter) or keywords.pop(parameter.arg, None)
            if entry and entry.value is not UNKNOWN:
                bound[parameter.arg] = entry.value
            elif default is not UNKNOWN and self.program.carries(default):
                bound[parameter.arg] = v.union([default, UNKNOWN])
            elif not entry and not may_be_more:
                bound[parameter.arg] = default
            else:
                bound[parameter.arg] = self.from_annotation(parameter.annotation)
        self.variables.update(bound)
        if spec.vararg:
            rest: dict[str | int, Entry] = dict(enumerate(positional[len(ordered) :]))
            self._bind_variadic("*args", spec.vararg, rest, more=arguments.more_positional)
        if spec.kwarg:
            self._bind_variadic("**kwargs", spec.kwarg, keywords, more=arguments.more_keywords)

    def _bind_variadic(
        self, kind: str, parameter: ast.arg, entries: dict[str | int, Entry], *, more: bool
    ) -> None:
        origin = parameter.lineno, parameter.col_offset
        items = Items(kind, origin, entries, incomplete={"open"} if more else set())
        self.variables[parameter.arg] = {items: True}

    def on_FunctionDef(self, node: Definition) -> None:
        """Bind a definition's name. Only one inside a function is walked at once."""
        child = None if self.in_nested_scope else self.unit.children.get(first_line(node))
        if child is None:
            self.walk_header(node)
            self.bind(node.name, self.on_Lambda(node))
            return
        platform = self.program.platform
        is_for_others = platform and platform.is_only_for_others(node.name)
        self.program.defined_when[child] = both(self.when, ELSEWHERE if is_for_others else True)
        if self.program.index is None and self.unit.kind == "module":
            # This file is the library's own, so using its definitions is using the library.
            self.bind(node.name, {Ref(step(self.unit.name, node.name)): True})
        else:
            self.bind(node.name, {Defined(child): True})

    on_AsyncFunctionDef = on_ClassDef = on_FunctionDef

    def on_Lambda(self, node: FunctionNode | ast.ClassDef) -> Value:
        """Walk a nested scope. It runs later, so it sees these variables but is not in a `try`."""
        inner = Walker(self.program, self.unit, self)
        inner.in_nested_scope = True
        inner.catches = ()
        inner.flags = self.flags
        inner.variables = self.widened_variables()
        if isinstance(node, ast.ClassDef):
            inner.walk_block(node.body)
            return UNKNOWN
        result = inner.walk_function(node, [], None)
        if not self.program.carries(result):
            return UNKNOWN
        return {v.Closure((node.lineno, node.col_offset), result): True}

    def on_ListComp(self, node: Comprehension) -> Value:
        """Evaluate a comprehension, unrolling its first loop if the elements are known."""
        variables, when = self.variables, self.when
        self.variables = dict(variables)
        first = node.generators[0]
        iterable = self.evaluate_iterable(first.iter)
        elements = self.elements(iterable)
        more = elements is None or len(node.generators) > 1 or bool(first.ifs)
        has_one_filter = len(node.generators) == len(first.ifs) == 1
        entries: dict[str | int, Entry] = {}
        some_kept: Condition = False
        all_dropped: Condition = True
        for index, element in enumerate(elements or [UNKNOWN]):
            self.when = when
            filters = self._enter_loops(node.generators, element)
            if has_one_filter:
                [(kept, dropped)] = filters
                some_kept, all_dropped = either(some_kept, kept), both(all_dropped, dropped)
            if isinstance(node, ast.DictComp):
                key, value = v.only_text(self.evaluate(node.key)), self.evaluate(node.value)
                entries[key if key and not first.ifs else index] = Entry(value, self.when)
                more = more or key is None
            else:
                entries[index] = Entry(self.evaluate(node.elt))
        self.variables, self.when = variables, when
        if elements is None:
            # As in `(int(part) for part in version.split("."))`.
            return versions.LIBRARY_VERSION if versions.has_version(iterable) else UNKNOWN
        if type(node) is ast.ListComp and not isinstance(some_kept, bool):
            # A list such as `[n for n in NAMES if not hasattr(lib, n)]` is tested for being empty.
            return v.boolean(some_kept, all_dropped)
        return container("dict" if type(node) is ast.DictComp else "list", node, entries, more=more)

    on_SetComp = on_GeneratorExp = on_DictComp = on_ListComp

    def _enter_loops(
        self, loops: list[ast.comprehension], first_element: Value
    ) -> list[tuple[Condition, Condition]]:
        """Bind a comprehension's variables, and return when each filter may be true and false."""
        filters = []
        for loop in loops:
            if loop is loops[0]:
                element = first_element
            else:
                element = v.union(self.elements(self.evaluate(loop.iter)) or [UNKNOWN])
            self.assign(loop.target, element)
            for test in loop.ifs:
                true, false = self.evaluate_test(test)
                self.when = both(self.when, true)
                filters.append((true, false))
        return filters


Walker.handlers = {
    getattr(ast, name.removeprefix("on_")): getattr(Walker, name)
    for name in dir(Walker)
    if name.startswith("on_")
}


def _defaults(spec: ast.arguments) -> dict[ast.arg, ast.expr]:
    """Return the default of each parameter that has one."""
    ordered = spec.posonlyargs + spec.args
    defaults = dict(zip(reversed(ordered), reversed(spec.defaults), strict=False))
    for parameter, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True):
        if default:
            defaults[parameter] = default
    return defaults


def _as_class_attribute(value: Value) -> Value:
    """Return a value as a class holds it.

    A library function may then be passed `self` too, so its arguments' positions are not known.
    """
    maybe_self = Arguments([], {}, more_positional=True)
    result: Value = {}
    for atom, cond in value.items():
        if type(atom) is Ref and _FUNCTION_PATH.search(atom.path):
            result[v.Partial(atom, (0, 0), maybe_self)] = cond
        else:
            result[atom] = cond
    return result


def _with_site(argument: Entry, site: Place) -> Entry:
    """Return an argument with each of its strings marked by the first call that passed it."""
    if argument.value is UNKNOWN or site == NO_SITE:
        return argument
    marked = {
        atom._replace(site=site) if type(atom) is v.String and not atom.site else atom: cond
        for atom, cond in v.forgetting(argument.value, v.is_field).items()
    }
    return argument._replace(value=v.union([marked]))
