"""Walks one definition: its imports, assignments, parameters and nested scopes."""

import ast
import re

from kmatrix.contract.conditions import Condition, both, either
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine.expressions import only_text
from kmatrix.contract.engine.flow import Flow
from kmatrix.contract.engine.program import RESULT, CallContext, Program, WalkResult
from kmatrix.contract.engine.reflection import instances
from kmatrix.contract.engine.values import UNKNOWN, Arguments, Defined, Entry, Items, Ref, Value
from kmatrix.contract.layout import package_of
from kmatrix.contract.model import Place
from kmatrix.contract.outline import Definition, Unit, dotted, first_line, imported_module
from kmatrix.contract.uses import step

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp

_VENDORED = re.compile(r"[\w.]+\._?(third_?party|vendor|vendored)\.(\w+)")
_FUNCTION = re.compile(r":(.*\.)?[a-z0-9_]+$")


def walk(program: Program, unit: Unit) -> WalkResult:
    walker, node = Walker(program, unit), unit.node
    if not isinstance(node, ast.Module):
        walker.header(node)
    if isinstance(node, ast.Module | ast.ClassDef):
        walker.block(node.body)
        for name, value in walker.env.items():
            walker.out.writes[unit, name] = _as_member(value) if unit.kind == "class" else value
    else:
        walker.out.writes[unit, RESULT] = walker.function(node, walker.receiver(), None)
    return walker.out


class Walker(Flow):
    def header(self, node: Definition) -> None:
        for decorator in node.decorator_list:
            self.evaluate(decorator)
        if isinstance(node, ast.ClassDef):
            bases = [self.evaluate(base) for base in node.bases]
            if not self.in_nested_scope:
                self.program.bases[self.unit] = bases
                if self.program.index and any(any(v.refs(base)) for base in bases):
                    for method in self.unit.children.values():
                        if "super()" in method.text:
                            self.program.enqueue(method)

    def receiver(self) -> list[Entry]:
        """`self` or `cls`, if the unit is a method."""
        cls, decorators = self.unit.parent, self.unit.decorators
        if cls is None or cls.kind != "class" or "staticmethod" in decorators:
            return []
        return [Entry({Defined(cls, instance="classmethod" not in decorators): True})]

    def inline(self, unit: Unit, arguments: Arguments, site: Place) -> Value:
        callee, node = Walker(self.program, unit, self), unit.node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            return UNKNOWN
        callee.forwarding_for = site
        self.program.inlined.add(unit)
        handed = arguments._replace(
            positional=[_with_call_site(entry, site) for entry in arguments.positional],
            keywords={
                name: _with_call_site(entry, site) for name, entry in arguments.keywords.items()
            },
        )
        return callee.function(node, callee.receiver(), handed)

    def function(self, node: Function, first: list[Entry], given: Arguments | None) -> Value:
        """Walk a body with the arguments of one call, or with any, and give its result."""
        self._parameters(node.args, first, given)
        if isinstance(node, ast.Lambda):
            return self.evaluate(node.body)
        self.block(node.body)
        return v.union([*self.returned, {} if self.ended else v.gate(v.NONE, self.when)]) or UNKNOWN

    def _parameters(self, spec: ast.arguments, first: list[Entry], given: Arguments | None) -> None:
        positional = first + (given.positional if given else [])
        keywords: dict[str | int, Entry] = {}
        keywords.update(given.keywords.items() if given else ())
        ordered = spec.posonlyargs + spec.args
        defaults = dict(zip(reversed(ordered), reversed(spec.defaults), strict=False))
        defaults |= {a: d for a, d in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if d}
        passed = dict(zip(ordered, positional, strict=False))
        bound = {}
        for parameter in ordered + spec.kwonlyargs:
            default = self.evaluate(defaults[parameter]) if parameter in defaults else UNKNOWN
            entry = passed.get(parameter) or keywords.pop(parameter.arg, None)
            if entry and entry.value is not UNKNOWN:
                bound[parameter.arg] = entry.value
            elif default is not UNKNOWN and self.program.carries(default):
                bound[parameter.arg] = v.union([default, UNKNOWN])
            elif given and not entry and not (given.more_keywords or given.more_positional):
                bound[parameter.arg] = default
            else:
                bound[parameter.arg] = self._annotated(parameter.annotation)
        self.env.update(bound)
        if spec.vararg:
            rest: dict[str | int, Entry] = dict(enumerate(positional[len(ordered) :]))
            self._stars("*args", spec.vararg, rest, more=not given or given.more_positional)
        if spec.kwarg:
            self._stars("**kwargs", spec.kwarg, keywords, more=not given or given.more_keywords)

    def _stars(self, kind: str, name: ast.arg, entries: dict[str | int, Entry], more: bool) -> None:
        origin = name.lineno, name.col_offset
        self.env[name.arg] = {Items(kind, origin, entries, {"open"} if more else set()): True}

    def _annotated(self, annotation: ast.expr | None) -> Value:
        """An instance of the class that a parameter names. An annotation itself is no use."""
        if type(annotation) is not ast.Name or not annotation.id[0].isupper():
            return UNKNOWN
        found = instances(self.on_Name(annotation))
        return v.union([found, v.NONE]) if found else UNKNOWN

    def on_FunctionDef(self, node: Definition) -> None:
        child = None if self.in_nested_scope else self.unit.children.get(first_line(node))
        if child is None:
            self.header(node)
            self.bind(node.name, self.on_Lambda(node))
            return
        self.program.entered[child] = self.when
        if self.program.index is None and self.unit.kind == "module":
            self.bind(node.name, {Ref(step(self.unit.name, node.name)): True})
        else:
            self.bind(node.name, {Defined(child): True})

    on_AsyncFunctionDef = on_ClassDef = on_FunctionDef

    def on_Lambda(self, node: Function | ast.ClassDef) -> Value:
        """A nested scope runs later: it sees our variables, and not our `try`."""
        inner = Walker(self.program, self.unit, self)
        inner.in_nested_scope, inner.catches, inner.flags = True, (), self.flags
        inner.env = self.widened_env()
        if isinstance(node, ast.ClassDef):
            inner.block(node.body)
            return UNKNOWN
        result = inner.function(node, [], None)
        if not self.program.carries(result):
            return UNKNOWN
        return {v.Closure((node.lineno, node.col_offset), result): True}

    def on_ListComp(self, node: Comprehension) -> Value:
        env, when, self.env = self.env, self.when, dict(self.env)
        first, entries = node.generators[0], dict[str | int, Entry]()
        elements = self.looped(first.iter)
        more = elements is None or len(node.generators) > 1 or bool(first.ifs)
        some_kept: Condition = False
        all_dropped: Condition = True
        for index, element in enumerate(elements or [UNKNOWN]):
            self.when = when
            for loop in node.generators:
                if loop is not first:
                    element = v.union(self.elements(self.evaluate(loop.iter)) or [UNKNOWN])  # noqa: PLW2901
                self.assign(loop.target, element)
                for test in loop.ifs:
                    true, false = self.test(test)
                    self.when = both(self.when, true)
                    if len(node.generators) == len(loop.ifs) == 1:
                        some_kept, all_dropped = either(some_kept, true), both(all_dropped, false)
            if isinstance(node, ast.DictComp):
                key, value = only_text(self.evaluate(node.key)), self.evaluate(node.value)
                entries[key if key and not first.ifs else index] = Entry(value, self.when)
                more = more or key is None
            else:
                entries[index] = Entry(self.evaluate(node.elt))
        self.env, self.when = env, when
        if elements is None:
            return UNKNOWN
        if type(node) is ast.ListComp and not isinstance(some_kept, bool):
            # A list of the names that are absent, say, which is tested for being empty.
            return v.boolean(some_kept, all_dropped)
        return self.items(
            "dict" if type(node) is ast.DictComp else "list", node, entries, more=more
        )

    on_SetComp = on_GeneratorExp = on_DictComp = on_ListComp

    def on_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            bound = alias.name if alias.asname else alias.name.partition(".")[0]
            if self.in_library(alias.name):
                self.import_library(alias.name, self.at(node))
                self.bind(alias.asname or bound, {Ref(bound, self.flags): True})
            else:
                self.may_fail("module", "name")
                self._note_import(alias.name, node)
                self.bind(alias.asname or bound, self.named(bound))

    def on_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = imported_module(node, package_of(self.file))
        is_library = self.in_library(module)
        if not is_library:
            self.may_fail("module", "name")
        for alias in node.names:
            if alias.name == "*":
                self._import_all(module, self.at(node))
            elif is_library:
                ref = Ref(step(module, alias.name), self.flags)
                self.record("import", ref, self.at(node))
                self.bind(alias.asname or alias.name, {ref: True})
            else:
                self._note_import(f"{module}.{alias.name}", node)
                self.bind(alias.asname or alias.name, self.named(f"{module}.{alias.name}"))

    def _note_import(self, name: str, node: ast.stmt) -> None:
        """Of a module of the engine, or of a copy of the library that its build puts there."""
        library, files = self.program.library, self.program.files
        if (module := name if name in files else name.rpartition(".")[0]) in files:
            self.out.imports[module].append(CallContext(self.when, self.catches))
        if library in name and (found := _VENDORED.match(name)) and found[2] == library:
            self.note_unresolved(
                self.at(node), found[0], "it is the engine's own copy of the library"
            )

    def _import_all(self, module: str, site: Place) -> None:
        if self.in_library(module):
            self.import_library(module, site)
            if self.program.index:
                self.note_unresolved(site, module, "names that `import *` brings are not followed")
        elif source := self.program.modules.get(module):
            for name in self.program.names(source):
                self.bind(name, self.named(f"{module}.{name}"))

    def on_Global(self, node: ast.Global) -> None:
        self.globals.update(node.names)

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
        if type(function) is not ast.Name or function.id == "exit":
            return dotted(function) in ("sys.exit", "exit")
        callee = next(iter(self.on_Name(function)), None)
        return type(callee) is Defined and callee.unit.kind == "def" and callee.unit.only_raises

    def on_Assert(self, node: ast.Assert) -> None:
        self.evaluate(node.test)
        if type(node.test) is ast.Constant and not node.test.value:
            self.ended = "raised"

    def on_Assign(self, node: ast.Assign) -> None:
        if isinstance(first := node.targets[0], ast.Tuple | ast.List):
            count, is_open = len(first.elts), ast.Starred in map(type, first.elts)
            self.unpacking = node.value, 1 - count if is_open else count
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value)

    def on_AnnAssign(self, node: ast.AnnAssign | ast.NamedExpr) -> Value:
        value = self.evaluate(node.value) if node.value else UNKNOWN
        if self.unit.kind == "class" and type(node) is ast.AnnAssign and not self.in_nested_scope:
            # A field, which may be given another value of its type.
            typed = {a: c for a, c in self._annotated(node.annotation).items() if a is not None}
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
                key = only_text(self.evaluate(target.slice))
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
                    self.out.patched.setdefault(step(atom.path, target.attr), target.lineno)
        elif type(target) is ast.Subscript:
            self._assign_item(target, value)
        elif isinstance(target, ast.Tuple | ast.List):
            is_plain = not any(type(part) is ast.Starred for part in target.elts)
            known = {a: c for a, c in value.items() if a is not None} if is_plain else UNKNOWN
            for index, part in enumerate(target.elts):
                self.assign(part, self.item(known, index) or UNKNOWN)
        elif type(target) is ast.Starred:
            self.assign(target.value, UNKNOWN)

    def _assign_item(self, target: ast.Subscript, value: Value) -> None:
        key, owner = only_text(self.evaluate(target.slice)), target.value
        if key and type(owner) is ast.Call and dotted(owner.func) == "globals":
            if self.unit.kind == "module":
                self.bind(key, value)
            else:
                self.write(self.unit.module, key, value)
        for atom in self.evaluate(owner):
            if type(atom) is Items:
                self.store(atom, key, value)
                if type(owner) is ast.Name and owner.id not in self.env:
                    self.write(self.unit.module, owner.id, {atom: True})


def _as_member(value: Value) -> Value:
    """A function that a class holds may get `self` as well, so its positions are not known."""
    unknown = Arguments([], {}, more_positional=True)
    return {
        v.Partial(a, (0, 0), unknown) if type(a) is Ref and _FUNCTION.search(a.path) else a: cond
        for a, cond in value.items()
    }


def _with_call_site(entry: Entry, site: Place) -> Entry:
    """An argument, with each string in it marked by the call that first handed it over."""
    if entry.value is UNKNOWN or not site.file:
        return entry
    marked = {
        a._replace(site=site) if type(a) is v.String and not a.site else a: cond
        for a, cond in entry.value.items()
    }
    return entry._replace(value=marked)


Walker.handlers = {
    getattr(ast, name[3:]): getattr(Walker, name) for name in dir(Walker) if name.startswith("on_")
}
