"""Walk one definition: its parameters, imports, assignments and nested scopes."""

import ast
import re

from kmatrix.contract.conditions import Condition, both, either
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine.expressions import container, item_at
from kmatrix.contract.engine.flow import FlowWalker
from kmatrix.contract.engine.frame import NO_SITE
from kmatrix.contract.engine.program import Program
from kmatrix.contract.engine.reflection import instances
from kmatrix.contract.engine.results import RESULT, CallContext, WalkResult
from kmatrix.contract.engine.values import UNKNOWN, Arguments, Defined, Entry, Items, Ref, Value
from kmatrix.contract.layout import package_of
from kmatrix.contract.model import Place
from kmatrix.contract.outline import Definition, Unit, dotted, first_line, imported_module
from kmatrix.contract.uses import step

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp

_VENDORED = re.compile(r"[\w.]+\._?(?:third_?party|vendor|vendored)\.(?P<package>\w+)")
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


class Walker(FlowWalker):
    """The whole interpreter. This last layer handles everything that binds a name."""

    # Definitions and scopes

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
                if "super()" in method.text:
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
        return v.union([*self.returned, implicit_none]) or UNKNOWN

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
                bound[parameter.arg] = self._from_annotation(parameter.annotation)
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

    def _from_annotation(self, annotation: ast.expr | None) -> Value:
        """Return an instance of the annotated class, or None. The annotation is not a use."""
        if type(annotation) is not ast.Name or not annotation.id[0].isupper():
            return UNKNOWN
        found = instances(self.on_Name(annotation))
        return v.union([found, v.NONE]) if found else UNKNOWN

    def on_FunctionDef(self, node: Definition) -> None:
        """Bind a definition's name. Only one inside a function is walked at once."""
        child = None if self.in_nested_scope else self.unit.children.get(first_line(node))
        if child is None:
            self.walk_header(node)
            self.bind(node.name, self.on_Lambda(node))
            return
        self.program.defined_when[child] = self.when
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
        elements = self.evaluate_iterable(first.iter)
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
            return UNKNOWN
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

    # Imports

    def on_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            module = alias.name if alias.asname else alias.name.partition(".")[0]
            if self.in_library(alias.name):
                self.import_library(alias.name, self.at(node))
                self.bind(alias.asname or module, {Ref(module, self.flags): True})
            else:
                self.may_raise("module", "name")
                self._note_other_import(alias.name, node)
                self.bind(alias.asname or module, self.resolve_name(module))

    def on_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = imported_module(node, package_of(self.file))
        is_library = self.in_library(module)
        if not is_library:
            self.may_raise("module", "name")
        for alias in node.names:
            if alias.name == "*":
                self._import_star(module, self.at(node))
            elif is_library:
                ref = Ref(step(module, alias.name), self.flags)
                self.record("import", ref, self.at(node))
                self.bind(alias.asname or alias.name, {ref: True})
            else:
                name = f"{module}.{alias.name}"
                self._note_other_import(name, node)
                self.bind(alias.asname or alias.name, self.resolve_name(name))

    def _note_other_import(self, name: str, node: ast.stmt) -> None:
        """Record an import of the engine's own module, or of its vendored copy of the library."""
        library, files = self.program.library, self.program.files
        module = name if name in files else name.rpartition(".")[0]
        if module in files:
            self.found.imports[module].append(CallContext(self.when, self.catches))
        vendored = _VENDORED.match(name) if library in name else None
        if vendored and vendored["package"] == library:
            reason = "it is the engine's own copy of the library"
            self.note_unresolved(self.at(node), vendored[0], reason)

    def _import_star(self, module: str, site: Place) -> None:
        if self.in_library(module):
            self.import_library(module, site)
            if self.program.index:
                self.note_unresolved(site, module, "names that `import *` brings are not followed")
        elif source := self.program.modules.get(module):
            for name in self.program.carrying_globals(source):
                self.bind(name, self.resolve_name(f"{module}.{name}"))

    # Simple statements

    def on_Global(self, node: ast.Global) -> None:
        self.declared_global.update(node.names)

    def on_Expr(self, node: ast.Expr) -> None:
        if type(node.value) is not ast.Constant:
            self.evaluate(node.value)
        if type(node.value) is ast.Call and self._never_returns(node.value.func):
            self.ended = "raised"

    def on_Return(self, node: ast.Return) -> None:
        if type(node.value) is ast.Call and self._never_returns(node.value.func):
            self.on_Raise(ast.Raise(node.value))
        else:
            super().on_Return(node)

    def _never_returns(self, function: ast.expr) -> bool:
        """Return whether a callee is `sys.exit`, or a function of the engine that only raises."""
        if type(function) is not ast.Name or function.id == "exit":
            return dotted(function) in ("sys.exit", "exit")
        callee = next(iter(self.on_Name(function)), None)
        return type(callee) is Defined and callee.unit.kind == "def" and callee.unit.only_raises

    def on_Assert(self, node: ast.Assert) -> None:
        self.evaluate(node.test)
        if type(node.test) is ast.Constant and not node.test.value:
            self.ended = "raised"

    # Assignments

    def on_Assign(self, node: ast.Assign) -> None:
        first = node.targets[0]
        if isinstance(first, ast.Tuple | ast.List):
            count = len(first.elts)
            has_star = ast.Starred in map(type, first.elts)
            self.unpacking = node.value, -(count - 1) if has_star else count
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value)

    def on_AnnAssign(self, node: ast.AnnAssign | ast.NamedExpr) -> Value:
        value = self.evaluate(node.value) if node.value else UNKNOWN
        if self.unit.kind == "class" and type(node) is ast.AnnAssign and not self.in_nested_scope:
            # This is a field, so an instance may have any other value of its type.
            typed = v.without_none(self._from_annotation(node.annotation))
            value = v.union([value, typed]) if node.value else typed
        if node.value or value != UNKNOWN:
            self.assign(node.target, value)
        return value

    on_NamedExpr = on_AnnAssign

    def on_AugAssign(self, node: ast.AugAssign) -> None:
        self.evaluate(node.value)
        self.assign(node.target, UNKNOWN)

    def on_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if type(target) is ast.Subscript:
                key = v.only_text(self.evaluate(target.slice))
                for atom in self.evaluate(target.value):
                    if type(atom) is Items:
                        atom.entries.pop(key or "", None)

    def assign(self, target: ast.expr, value: Value) -> None:
        if type(target) is ast.Name:
            self.bind(target.id, value)
        elif type(target) is ast.Attribute:
            for atom in self.evaluate(target.value):
                if type(atom) is Defined and atom.unit.kind == "class":
                    self.write(atom.unit, target.attr, value)
                elif type(atom) is Ref:
                    self.found.patched.setdefault(step(atom.path, target.attr), target.lineno)
        elif type(target) is ast.Subscript:
            self._assign_item(target, value)
        elif isinstance(target, ast.Tuple | ast.List):
            has_star = ast.Starred in map(type, target.elts)
            sequence = UNKNOWN if has_star else v.without_none(value)
            for index, part in enumerate(target.elts):
                self.assign(part, item_at(sequence, index) or UNKNOWN)
        elif type(target) is ast.Starred:
            self.assign(target.value, UNKNOWN)

    def _assign_item(self, target: ast.Subscript, value: Value) -> None:
        """Apply `owner[key] = value`, where the owner is a container or `globals()`."""
        key, owner = v.only_text(self.evaluate(target.slice)), target.value
        if key and type(owner) is ast.Call and dotted(owner.func) == "globals":
            if self.unit.kind == "module":
                self.bind(key, value)
            else:
                self.write(self.unit.module, key, value)
        for atom in self.evaluate(owner):
            if type(atom) is Items:
                self.store(atom, key, value)
                if type(owner) is ast.Name and owner.id not in self.variables:
                    # Writing the global again makes the program see what it now carries.
                    self.write(self.unit.module, owner.id, {atom: True})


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
        for atom, cond in argument.value.items()
    }
    return argument._replace(value=marked)
