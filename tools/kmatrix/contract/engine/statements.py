"""Walk the statements that hold no block, such as imports and assignments."""

import ast
import re

from kmatrix.contract.conditions import both
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine import versions
from kmatrix.contract.engine.flow import FlowWalker
from kmatrix.contract.engine.operations import item_at
from kmatrix.contract.engine.reflection import instances
from kmatrix.contract.engine.results import CallContext
from kmatrix.contract.engine.values import UNKNOWN, Defined, Entry, Items, Ref, Value
from kmatrix.contract.layout import package_of
from kmatrix.contract.model import Place
from kmatrix.contract.outline import dotted, imported_module
from kmatrix.contract.uses import ELSEWHERE, step

_VENDORED = re.compile(r"[\w.]+\._?(?:third_?party|vendor|vendored)\.(?P<package>\w+)")
_DICTS = ("dict", "**kwargs")


class StatementWalker(FlowWalker):
    """Walks simple statements, which bind names or end a block."""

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
                is_version = ref.path == step(self.program.library, "__version__")
                value: Value = versions.LIBRARY_VERSION if is_version else {ref: True}
                self.bind(alias.asname or alias.name, value)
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
        self.narrow(node.test, True)
        self.when = both(self.when, self.platform_outcomes(node.test)[0])
        if type(node.test) is ast.Constant and not node.test.value:
            self.ended = "raised"

    # Assignments

    def on_Assign(self, node: ast.Assign) -> None:
        tests = self.program.platform_tests.get(self.unit)  # only a module's top level has them
        if tests and self.when != ELSEWHERE:
            tests.note_assignment(node)
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value)

    def on_AnnAssign(self, node: ast.AnnAssign | ast.NamedExpr) -> Value:
        value = self.evaluate(node.value) if node.value else UNKNOWN
        if self.unit.kind == "class" and type(node) is ast.AnnAssign and not self.in_nested_scope:
            # This is a field, so an instance may have any other value of its type.
            typed = v.without_none(self.from_annotation(node.annotation))
            value = v.union([value, typed]) if node.value else typed
        if node.value or value != UNKNOWN:
            self.assign(node.target, value)
        return value

    on_NamedExpr = on_AnnAssign

    def from_annotation(self, annotation: ast.expr | None) -> Value:
        """Return an instance of the annotated class, or None. The annotation is not a use."""
        if type(annotation) is not ast.Name or not annotation.id[0].isupper():
            return UNKNOWN
        found = instances(self.on_Name(annotation))
        return v.union([found, v.NONE]) if found else UNKNOWN

    def on_AugAssign(self, node: ast.AugAssign) -> None:
        value = self.evaluate(node.value)
        if type(node.op) is ast.BitOr and type(node.target) is ast.Name:
            owner = self.on_Name(node.target)
            if owner and all(type(atom) is Items and atom.kind in _DICTS for atom in owner):
                # `kw |= other` is `kw.update(other)`.
                for items in (atom for atom in owner if type(atom) is Items):
                    self.update(items, v.Arguments([Entry(value)], {}))
                return
        self.assign(node.target, UNKNOWN)

    def on_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if type(target) is ast.Subscript:
                key = v.only_text(self.evaluate(target.slice))
                for atom in self.evaluate(target.value):
                    if type(atom) is Items:
                        self.discard(atom, key or "")

    def assign(self, target: ast.expr, value: Value) -> None:
        if type(target) is ast.Name:
            self.bind(target.id, value)
        elif type(target) is ast.Attribute:
            self.record_passing(value)
            for atom in self.evaluate(target.value):
                if type(atom) is Defined and atom.unit.kind == "class":
                    self.write(atom.unit, target.attr, value)
                elif type(atom) is Ref:
                    self.found.patched.setdefault(step(atom.path, target.attr), target.lineno)
        elif type(target) is ast.Subscript:
            self._assign_item(target, value)
        elif isinstance(target, ast.Tuple | ast.List):
            has_star = ast.Starred in map(type, target.elts)
            count = len(target.elts)
            self.record_operation(value, f"={1 - count if has_star else count}")
            if has_star:  # the names after the star count from the end, as `[-1]` does
                star = list(map(type, target.elts)).index(ast.Starred)
                for index in range(star + 1 - count, 0):
                    self.record_operation(value, f"[{index}]")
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
