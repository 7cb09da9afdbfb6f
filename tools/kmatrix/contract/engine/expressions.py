"""Evaluate every kind of expression except calls, lambdas and comprehensions."""

import ast
import re
from collections.abc import Callable
from itertools import product
from typing import Any

from kmatrix.contract.conditions import Condition, any_of, both, either, negated
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine.frame import Frame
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
from kmatrix.contract.spacing import spaced
from kmatrix.contract.uses import TORCH_OPS, exists, step, symbol, takes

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
        return (True, True) if value is UNKNOWN else (v.truthy(value), v.falsy(value))

    def _evaluate_if(self, cond: Condition, node: ast.expr) -> Value:
        """Evaluate an operand that is reached only when `cond` holds."""
        before = self.when
        self.when = both(before, cond)
        value = self.evaluate(node)
        self.when = before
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
        if value is not UNKNOWN and self.program.index is None:
            self.found.mentioned.update(ref.path for ref, _ in v.refs(value))
        return value

    def on_Attribute(self, node: ast.Attribute) -> Value:
        owner = self.evaluate(node.value)
        return UNKNOWN if owner is UNKNOWN else self.attribute(owner, node.attr, self.at(node))

    def attribute(self, owner: Value, name: str, site: Place, kind: str = "attribute") -> Value:
        """Return the value of `owner.name`. In the library, that is a use of this `kind`."""
        values = []
        for atom, cond in owner.items():
            if type(atom) is Ref:
                ref = v.marked_if_shared(atom, owner)
                value = self._library_attribute(ref, name, site, kind, cond)
            elif type(atom) is DottedName:
                value = self.resolve_name(f"{atom.name}.{name}")
            elif type(atom) is Defined and atom.unit.kind == "class":
                is_enum_field = name == "value" or (name == "name" and atom.instance)
                value = self.enum_strings(atom.unit, name) if is_enum_field else {}
                value = value or self.member(atom.unit, name)
            elif type(atom) is v.SignatureView or (type(atom) is String and name == "value"):
                # A part of a signature stands for the whole, and an enum's member for its string.
                value = {atom: True}
            elif type(atom) is Items and atom.kind == "namespace" and name in atom.entries:
                value = v.widened(atom.entries[name].value)
            elif atom is None:
                continue
            else:
                value = UNKNOWN
            values.append(v.gate(value, cond))
        return (values[0] if len(values) == 1 else v.union(values)) or UNKNOWN

    def _library_attribute(
        self, ref: Ref, name: str, site: Place, kind: str, cond: Condition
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
            self.record(kind, ref, site, cond)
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
        for operand in node.values[:-1]:
            value = self._evaluate_if(reached, operand)
            true, false = v.truthy(value), v.falsy(value)
            results.append(v.possible({False: false}) if is_and else _true_alternatives(value))
            reached = both(reached, true if is_and else false)
        return v.union([*results, self._evaluate_if(reached, node.values[-1])])

    def on_UnaryOp(self, node: ast.UnaryOp) -> Value:
        true, false = self.evaluate_test(node.operand)
        return v.boolean(false, true) if isinstance(node.op, ast.Not) else UNKNOWN

    def on_IfExp(self, node: ast.IfExp) -> Value:
        true, false = self.evaluate_test(node.test)
        return v.union([self._evaluate_if(true, node.body), self._evaluate_if(false, node.orelse)])

    def on_Compare(self, node: ast.Compare) -> Value:
        """Evaluate the comparisons that can be feature tests: `in`, `is None` and subsets."""
        left = self.evaluate(node.left)
        right, *_ = [self.evaluate(other) for other in node.comparators]
        operator = node.ops[0]
        if left is UNKNOWN or right is UNKNOWN or len(node.ops) > 1:
            return UNKNOWN
        if isinstance(operator, ast.LtE):
            return includes(whole=right, part=left)
        if isinstance(operator, ast.GtE):
            return includes(whole=left, part=right)
        if isinstance(operator, ast.In | ast.NotIn):
            true, false = _test_membership(left, right)
        elif isinstance(operator, ast.Is | ast.IsNot) and right == v.NONE:
            true, false = _test_is_none(left)
        else:
            return UNKNOWN
        is_negated = isinstance(operator, ast.NotIn | ast.IsNot)
        return v.boolean(false, true) if is_negated else v.boolean(true, false)

    def on_BinOp(self, node: ast.BinOp) -> Value:
        # `a + b + c` nests to the left. A loop follows a sum of any length, as recursion cannot.
        chain = [node]
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        left = self.evaluate(chain[-1].left)
        for operation in reversed(chain):
            right = self.evaluate(operation.right)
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

    def evaluate_sequence(self, nodes: list[ast.expr]) -> tuple[list[Entry], bool, bool]:
        """Evaluate the elements of a tuple, or the positional arguments of a call.

        Return the entries, whether there may be more, and whether this function's `*args` is one.
        """
        entries, more, forwarded = [], False, False
        for node in nodes:
            if type(node) is not ast.Starred:
                # After an unknown `*rest` its position is unknown, so its name tells nothing.
                name = "" if more else getattr(node, "id", None) or getattr(node, "attr", "")
                entries.append(Entry(self.evaluate(node), name=name))
                continue
            items = v.only_items(self.evaluate(node.value))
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
            spread = v.only_items(value) if key is None else None  # `{**other}` has no key
            if spread:
                entries.update(spread.entries)
                more = more or bool(spread.incomplete)
            else:
                entries[index if name is None else name] = Entry(value)
                more = more or name is None
        return container("dict", node, entries, more=more)

    def on_Subscript(self, node: ast.Subscript) -> Value:
        owner, key = self.evaluate(node.value), self.evaluate(node.slice)
        if owner is UNKNOWN or isinstance(node.slice, ast.Slice):
            return UNKNOWN
        index = node.slice.value if isinstance(node.slice, ast.Constant) else v.only_text(key)
        if DottedName("sys.modules") in owner and isinstance(index, str) and self.in_library(index):
            return {Ref(index): True}
        return item_at(owner, index)

    def evaluate_iterable(self, node: ast.expr) -> list[Value] | None:
        """Evaluate what a loop goes over, and return its `elements`."""
        value = self.evaluate(node)
        # A constant near a `getattr` or `hasattr` may be a table of names from another module.
        may_list_names = dotted(node).rpartition(".")[2].isupper() and bool(
            _ATTR_CALL.search(self.unit.text)
        )
        return self.elements(self.follow_imports(value) if may_list_names else value)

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


def container(kind: str, node: ast.expr, entries: dict[Any, Entry], *, more: bool = False) -> Value:
    """Return a new container, made at `node`. With `more`, it may have other entries too."""
    incomplete = {"spread"} if more else set()
    return {Items(kind, (node.lineno, node.col_offset), entries, incomplete): True}


def key_value(key: str | int) -> Value:
    """Return a dict's key as a value. An index stands for a key that is not known."""
    return {String(key): True} if isinstance(key, str) else UNKNOWN


def item_at(owner: Value, key: object) -> Value:
    """Return the value of `owner[key]`, which may be any entry if the key is not among them."""
    values = []
    for atom, cond in owner.items():
        if type(atom) is not Items or not atom.entries:
            values.append(UNKNOWN)
        elif isinstance(key, str | int) and key in atom.entries:
            values.append(v.gate(v.widened(atom.entries[key].value), cond))
        else:
            values.append(v.gate(v.widened(v.union(atom.values())), cond))
    return v.union(values)


def includes(whole: Value, part: Value) -> Value:
    """Return the Boolean value of "this signature or `dir()` has all the names in `part`"."""
    names = v.only_items(part)
    if names is None or names.incomplete:
        return UNKNOWN
    has_all: Condition = True
    lacks_one: Condition = False
    for name in names.values():
        has, lacks = _test_membership(name, whole)
        has_all, lacks_one = both(has_all, has), either(lacks_one, lacks)
    return v.boolean(has_all, lacks_one)


def _test_membership(left: Value, right: Value) -> tuple[Condition, Condition]:
    """Return when `"name" in signature` or `"name" in dir(module)` may be true, and false."""
    name = v.only_text(left) or ""
    if not name.isidentifier():
        return True, True
    facts: list[bool | str] = [
        takes(atom.path, name) for atom in right if type(atom) is v.SignatureView
    ]
    facts += [exists(step(atom.path, name)) for atom in right if type(atom) is v.DirListing]
    return (any_of(facts), any_of(map(negated, facts))) if facts else (True, True)


def _test_is_none(value: Value) -> tuple[Condition, Condition]:
    """Return when `value is None` may be true, and when it may be false."""
    true = any_of(
        cond for atom, cond in value.items() if atom in (None, ...) or type(atom) is DottedName
    )
    false = any_of(v.present(atom, cond) for atom, cond in value.items() if atom is not None)
    return true, false


def _true_alternatives(value: Value) -> Value:
    """Return what `value or ...` may be when it stops at `value`."""
    return {
        True if atom is ... else atom: cond
        for atom, cond in value.items()
        if atom not in (None, False)
    }


def concatenated(parts: list[Value]) -> Value:
    """Return every string that joining one alternative of each part can give."""
    result: Value = {String(""): True}
    for part in parts:
        pairs = product(result.items(), part.items())
        result = v.union(
            {_joined(left, right): both(left_cond, right_cond)}
            for (left, left_cond), (right, right_cond) in pairs
        )
    return result


def _joined(left: v.Atom, right: v.Atom) -> String:
    first, second = (atom if type(atom) is String else String(v.GAP) for atom in (left, right))
    return String(first.text + second.text, first.site or second.site)
