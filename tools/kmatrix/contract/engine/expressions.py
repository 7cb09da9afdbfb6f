"""Evaluate every kind of expression except calls, lambdas and comprehensions."""

import ast
import re
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from kmatrix.contract.conditions import Condition, any_of, both
from kmatrix.contract.engine import choices, versions
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine.frame import Frame
from kmatrix.contract.engine.operations import (
    concatenated,
    container,
    includes,
    is_none,
    item_at,
    key_value,
    literal_type,
    membership,
    true_alternatives,
)
from kmatrix.contract.engine.values import (
    UNKNOWN,
    Defined,
    DottedName,
    Entry,
    Items,
    Ref,
    String,
    Value,
)
from kmatrix.contract.model import Place
from kmatrix.contract.outline import Unit, dotted
from kmatrix.contract.platforms import tests_for_cpu_tensor
from kmatrix.contract.spacing import spaced
from kmatrix.contract.uses import ELSEWHERE, TORCH_OPS, step, symbol

_ATTR_CALL = re.compile(spaced(r"attr~\("))

# The built-in functions that a walk tells apart from unknown ones.
_BUILTINS: dict[str, Value] = {
    name: {DottedName(name): True}
    for name in (
        *("getattr", "hasattr", "setattr", "callable", "isinstance", "type", "__import__"),
        *("dict", "str", "bool", "all", "any", "tuple", "list", "sorted", "staticmethod"),
        *("set", "frozenset", "reversed", "enumerate", "dir", "vars", "super"),
    )
}
# A loop over at most this many known elements is walked once for each.
_MAX_UNROLLED = 64
# Paths stop growing here, as `x = x.parent` would otherwise make a longer one on each walk.
_MAX_PATH_DOTS = 12


class ExpressionWalker(Frame):
    """Evaluates expressions. The method `on_X` handles the node `ast.X`."""

    handlers: dict[type, Callable[[Any, Any], Any]]  # the `on_X` methods of all layers, by node

    @abstractmethod
    def narrow(self, test: ast.expr, is_true: bool) -> dict[str, Value]:
        """Apply what a test tells of the variables. Return the earlier values of those changed."""

    def evaluate(self, node: ast.expr) -> Value:
        handler = self.handlers.get(type(node))
        if handler:
            value: Value = handler(self, node)
            return value
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.evaluate(child)
        return UNKNOWN

    def evaluate_test(self, node: ast.expr) -> tuple[Condition, Condition]:
        """Return when an expression may be true, and when it may be false."""
        value = self.evaluate(node)
        true, false = self.platform_outcomes(node)
        if self.program.platform and tests_for_cpu_tensor(node):
            true = ELSEWHERE  # what a kernel library does with such a tensor is its CPU backend
        if value is UNKNOWN:
            return true, false
        return both(true, v.truthy(value)), both(false, v.falsy(value))

    def _evaluate_if(self, cond: Condition, tests: list[v.Test], node: ast.expr) -> Value:
        """Evaluate an operand that is reached only when `cond` holds, after some tests."""
        before = self.when, self.tests
        self.when, self.tests = both(self.when, cond), (*self.tests, *tests)
        unnarrowed: dict[str, Value] = {}
        for test in tests:
            unnarrowed = self.narrow(*test) | unnarrowed
        value = self.evaluate(node)
        self.variables.update(unnarrowed)
        self.when, self.tests = before
        return v.gate(value, cond)

    def on_Constant(self, node: ast.Constant) -> Value:
        if type(node.value) is str:
            return {String(node.value): True}
        return {node.value: True} if node.value is None or type(node.value) is bool else UNKNOWN

    def on_Name(self, node: ast.Name) -> Value:
        value = self.variables.get(node.id)
        if value is None:
            value = self.program.read(self.unit.module, node.id, self.root)
        if value is None:
            return _BUILTINS.get(node.id, UNKNOWN)
        if value is UNKNOWN:
            return value
        if self.program.index is None:
            self.found.mentioned.update(ref.path for ref, _ in v.refs(value))
        elif type(next(iter(value), None)) in (Defined, DottedName):
            self.found.references[node.id].append(self.when)
        return value

    def on_Attribute(self, node: ast.Attribute) -> Value:
        owner = self.evaluate(node.value)
        return UNKNOWN if owner is UNKNOWN else self.attribute(owner, node.attr, self.at(node))

    def attribute(
        self, owner: Value, name: str, site: Place, kind: str = "attribute", rival: str = ""
    ) -> Value:
        """Return the value of `owner.name`. In the library, that is a use of this `kind`."""
        self.record_operation(owner, f".{name}")
        owner = self.alternatives(owner)
        values = []
        for atom, cond in owner.items():
            if type(atom) is Ref:
                ref, other = v.marked_if_shared(atom, owner), rival or self.rival_of(atom, owner)
                value = self._library_attribute(ref, name, site, kind, cond, other)
            elif type(atom) is DottedName:
                value = self.resolve_name(f"{atom.name}.{name}")
            elif type(atom) is Defined and atom.unit.kind == "class":
                is_enum_field = name == "value" or (name == "name" and atom.instance)
                value = self.enum_strings(atom.unit, name) if is_enum_field else {}
                value = value or self.member(atom.unit, name)
            elif type(atom) in (v.SignatureView, v.Version):
                value = {atom: True}  # a part of it stands for the whole
            elif type(atom) is String and name == "value":
                value = {atom: True}  # an enum's member stands for its string
            elif type(atom) is Items and atom.kind == "namespace" and name in atom.entries:
                value = v.widened(atom.entries[name].value)
            elif atom is None:
                continue
            else:
                value = UNKNOWN
            values.append(v.gate(value, cond))
        return (values[0] if len(values) == 1 else v.union(values)) or UNKNOWN

    def _library_attribute(
        self, ref: Ref, name: str, site: Place, kind: str, cond: Condition, rival: str
    ) -> Value:
        """Return an attribute of something in the library, and record the use.

        Attributes that Python or torch provide are not the library's, and so are not uses.
        """
        if name == "__name__":
            return {String(symbol(ref.path)): True}
        if ref.path.startswith(TORCH_OPS) and ":" in ref.path:
            # `op.default` is called like the operator. Any other attribute may lead to its schema.
            return {ref if name == "default" else v.SignatureView(ref.path): True}
        if name in ("__code__", "__signature__"):
            return {v.SignatureView(ref.path): True}
        if name == "__dict__":
            return {v.DirListing(ref.path): True}
        if name in ("__file__", "__path__", "__doc__", "__class__", "__spec__"):
            return UNKNOWN
        ref = ref._replace(path=step(ref.path, name))
        if name != "__init__":
            self.record(kind, ref, site, cond, rival=rival)
        if ref.path == step(self.program.library, "__version__"):
            return versions.LIBRARY_VERSION
        return {ref: True} if ref.path.count(".") < _MAX_PATH_DOTS else UNKNOWN

    def enum_strings(self, cls: Unit, field: str = "value") -> Value:
        """Return the `name` or string `value` of any member of an enum, or {} for another class."""
        header = cls.text.partition(":")[0]
        if "Enum" not in header:
            return {}
        writes = self.program.ensure_walked(cls).writes
        if field == "name":
            names = (name for _, name in writes if name[0] != "_")
            methods = {child.name for child in cls.children.values()}
            return {String(name): True for name in names if name not in methods}
        return {atom: True for value in writes.values() for atom in value if type(atom) is String}

    def on_BoolOp(self, node: ast.BoolOp) -> Value:
        reached: Condition = True  # when no earlier operand has decided the result
        results: list[Value] = []
        is_and = isinstance(node.op, ast.And)
        passed: list[v.Test] = []
        for operand in node.values[:-1]:
            value = self._evaluate_if(reached, passed, operand)
            passed.append((operand, is_and))
            true, false = v.truthy(value), v.falsy(value)
            results.append(v.possible({False: false}) if is_and else true_alternatives(value))
            reached = both(reached, true if is_and else false)
            reached = both(reached, self.platform_outcomes(operand)[0 if is_and else 1])
        return v.union([*results, self._evaluate_if(reached, passed, node.values[-1])])

    def on_UnaryOp(self, node: ast.UnaryOp) -> Value:
        true, false = self.evaluate_test(node.operand)
        return v.boolean(false, true) if isinstance(node.op, ast.Not) else UNKNOWN

    def on_IfExp(self, node: ast.IfExp) -> Value:
        true, false = self.evaluate_test(node.test)
        branches = []
        for cond, is_true, operand in ((true, True, node.body), (false, False, node.orelse)):
            test = node.test, is_true
            branches.append((self._evaluate_if(cond, [test], operand), (*self.tests, test)))
        return choices.merged(branches, self.root)

    def on_Compare(self, node: ast.Compare) -> Value:
        """Evaluate what can be a feature test: `in`, `is None`, subsets, versions or labels."""
        left = self.evaluate(node.left)
        right, *_ = [self.evaluate(other) for other in node.comparators]
        operator = node.ops[0]
        if right != v.NONE and (versions.has_version(left) or versions.has_version(right)):
            return versions.compared(node, left, right)
        if left is UNKNOWN or right is UNKNOWN or len(node.ops) > 1:
            return UNKNOWN
        if isinstance(operator, ast.LtE):
            return includes(whole=right, part=left)
        if isinstance(operator, ast.GtE):
            return includes(whole=left, part=right)
        if isinstance(operator, ast.In | ast.NotIn):
            true, false = membership(left, right)
        elif isinstance(operator, ast.Is | ast.IsNot) and right == v.NONE:
            true, false = is_none(left)
        elif isinstance(operator, ast.Eq | ast.NotEq) and (labels := versions.labels(left)):
            label = v.only_text(right)
            if label is None:
                return UNKNOWN
            true, false = labels.pop(label, False), any_of(labels.values())
        else:
            return UNKNOWN
        is_negated = isinstance(operator, ast.NotIn | ast.IsNot | ast.NotEq)
        return v.boolean(false, true) if is_negated else v.boolean(true, false)

    def on_BinOp(self, node: ast.BinOp) -> Value:
        # `a + b + c` nests to the left. A loop follows a sum of any length, as recursion cannot.
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        left = self.evaluate(chain[-1].left)
        for operation in reversed(chain):
            right = self.evaluate(operation.right)
            # No container allows arithmetic with a number, apart from a sequence's repetition.
            for operand, other in ((left, operation.right), (right, operation.left)):
                is_number = isinstance(other, ast.Constant) and type(other.value) in (int, float)
                if is_number and not isinstance(operation.op, ast.Mult):
                    self.record_operation(operand, "arithmetic")
            is_text = left is not UNKNOWN and String in map(type, left)
            is_joined = is_text and isinstance(operation.op, ast.Add)
            left = concatenated([left, right]) if is_joined else UNKNOWN
        return left

    def on_JoinedStr(self, node: ast.JoinedStr) -> Value:
        parts = (part.value if type(part) is ast.FormattedValue else part for part in node.values)
        return concatenated([self.evaluate(part) for part in parts])

    def on_Tuple(self, node: ast.Tuple | ast.List | ast.Set) -> Value:
        if len(node.elts) == 1 and type(node.elts[0]) is ast.Starred:
            # `[*signature.parameters]` is one more view of the signature.
            spread = self.evaluate(node.elts[0].value)
            if v.SignatureView in map(type, spread):
                return spread
        entries, more, _ = self.evaluate_sequence(node.elts)
        kind = "tuple" if isinstance(node, ast.Tuple) else "list"
        return container(kind, node, dict(enumerate(entries)), more=more)

    on_List = on_Set = on_Tuple

    def evaluate_sequence(
        self, nodes: list[ast.expr], *, length_matters: bool = False
    ) -> tuple[list[Entry], bool, bool]:
        """Evaluate the elements of a tuple, or the positional arguments of a call.

        Return the entries, whether there may be more, and whether this function's `*args` is one.
        With `length_matters`, a library's result that is spread among them counts as used.
        """
        entries, more, forwarded = [], False, False
        for node in nodes:
            if type(node) is not ast.Starred:
                # After an unknown `*rest` its position is unknown, so its name tells nothing.
                name = "" if more else getattr(node, "id", None) or getattr(node, "attr", "")
                entries.append(Entry(self.evaluate(node), name=name, literal=literal_type(node)))
                continue
            spread = self.evaluate(node.value)
            if length_matters and self.program.index:
                self.record_operation(spread, "spread")
            items = v.only_items(spread)
            if items and items.kind != "dict":
                entries += items.entries.values()
                more = more or bool(items.incomplete)
                forwarded = forwarded or items.kind == "*args"
            else:
                more = True
        return entries, more, forwarded

    def on_Dict(self, node: ast.Dict) -> Value:
        entries: dict[str | int, Entry] = {}
        more = False
        for index, (key, item) in enumerate(zip(node.keys, node.values, strict=True)):
            name = v.only_text(self.evaluate(key)) if key else None
            value = self.evaluate(item)
            if key is None and all(type(atom) is Items for atom in value):  # `{**other}`
                entries.update(self.spread(value))
                more = more or any(atom.incomplete for atom in value if type(atom) is Items)
            else:
                entries[index if name is None else name] = Entry(value, literal=literal_type(item))
                more = more or name is None
        return container("dict", node, entries, more=more)

    def spread(self, value: Value) -> dict[str | int, Entry]:
        """Return the entries of `**value`, marking those that only some of its dicts have."""
        entries = {}
        for items, cond in value.items():
            for key, entry in items.entries.items() if type(items) is Items else ():
                is_in_all = all(type(other) is Items and key in other.entries for other in value)
                choice = entry.choice or (None if is_in_all else self.choice())
                entries[key] = entry._replace(when=both(entry.when, cond), choice=choice)
        return entries

    def on_Subscript(self, node: ast.Subscript) -> Value:
        owner, key = self.evaluate(node.value), self.evaluate(node.slice)
        if versions.has_version(owner):
            return versions.LIBRARY_VERSION
        if owner is UNKNOWN or isinstance(node.slice, ast.Slice):
            return UNKNOWN
        index = node.slice.value if isinstance(node.slice, ast.Constant) else v.only_text(key)
        if DottedName("sys.modules") in owner and isinstance(index, str) and self.in_library(index):
            return {Ref(index): True}
        if type(index) is int:
            self.record_operation(owner, f"[{index}]")
        match node.slice:
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(from_end))):
                self.record_operation(owner, f"[{-from_end}]")
        return item_at(owner, index)

    def evaluate_iterable(self, node: ast.expr) -> Value:
        """Evaluate what a loop goes over."""
        value = self.evaluate(node)
        # A constant near a `getattr` or `hasattr` may be a table of names from another module.
        may_list_names = dotted(node).rpartition(".")[2].isupper() and bool(
            _ATTR_CALL.search(self.unit.text)
        )
        return self.follow_imports(value) if may_list_names else value

    def elements(self, value: Value) -> list[Value] | None:
        """Return what a loop over a value yields, or None if that is not worth unrolling."""
        atom = next(iter(value), None)
        strings = self.enum_strings(atom.unit) if type(atom) is Defined else {}
        if strings:
            return [{string: True} for string in strings]
        items = v.only_items(value)
        if items is None or not 0 < len(items.entries) <= _MAX_UNROLLED:
            return None
        if items.kind in ("dict", "**kwargs"):
            elements = [key_value(key) for key in items.entries]
        else:
            elements = items.values()
        if all(element is UNKNOWN for element in elements):
            return None
        return [*elements, UNKNOWN] if items.incomplete else elements
