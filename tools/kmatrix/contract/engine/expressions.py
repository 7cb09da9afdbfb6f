"""The value of each kind of expression but a call."""

import ast
from collections.abc import Callable
from itertools import product
from typing import Any

from kmatrix.contract.conditions import Condition, any_of, both, either, negated
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine.frame import Frame
from kmatrix.contract.engine.values import UNKNOWN, Defined, Entry, Items, Named, Ref, String, Value
from kmatrix.contract.model import Place
from kmatrix.contract.outline import Unit, dotted
from kmatrix.contract.uses import TORCH_OPS, exists, step, symbol, takes

_BUILTINS: dict[str, Value] = {
    name: {Named(name): True}
    for name in (
        *("getattr", "hasattr", "setattr", "callable", "isinstance", "type", "__import__"),
        *("dict", "str", "bool", "all", "any", "tuple", "list", "sorted", "staticmethod"),
        *("set", "frozenset", "reversed", "enumerate", "dir", "vars", "super"),
    )
}
_MAX_UNROLLED = 64


class Expressions(Frame):
    handlers: dict[type, Callable[[Any, Any], Any]]

    def evaluate(self, node: ast.expr) -> Value:
        if handler := self.handlers.get(type(node)):
            value: Value = handler(self, node)
            return value
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.evaluate(child)
        return UNKNOWN

    def test(self, node: ast.expr) -> tuple[Condition, Condition]:
        """When an expression may be true, and when it may be false."""
        value = self.evaluate(node)
        return (True, True) if value is UNKNOWN else (v.truthy(value), v.falsy(value))

    def under(self, cond: Condition, node: ast.expr) -> Value:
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
        value = self.env.get(node.id)
        if value is None:
            value = self.program.read(self.unit.module, node.id, self.root)
        if value is None:
            return _BUILTINS.get(node.id, UNKNOWN)
        if value is not UNKNOWN and self.program.index is None:
            self.out.mentioned.update(ref.path for ref, _ in v.refs(value))
        return value

    def on_Attribute(self, node: ast.Attribute) -> Value:
        owner = self.evaluate(node.value)
        return UNKNOWN if owner is UNKNOWN else self.attribute(owner, node.attr, self.at(node))

    def attribute(self, owner: Value, name: str, site: Place, kind: str = "attribute") -> Value:
        found = []
        for atom, cond in owner.items():
            if type(atom) is Ref:
                ref = atom._replace(shared=atom.shared or v.is_shared(owner))
                value = self._library_attribute(ref, name, site, kind, cond)
            elif type(atom) is Named:
                value = self.named(f"{atom.name}.{name}")
            elif type(atom) is Defined and atom.unit.kind == "class":
                is_enum_field = name == "value" or (name == "name" and atom.instance)
                value = self.enum_strings(atom.unit, name) if is_enum_field else {}
                value = value or self.member(atom.unit, name)
            elif type(atom) is v.Parameters or (type(atom) is String and name == "value"):
                value = {atom: True}
            elif type(atom) is Items and atom.kind == "namespace" and name in atom.entries:
                value = v.widened(atom.entries[name].value)
            elif atom is None:
                continue
            else:
                value = UNKNOWN
            found.append(v.gate(value, cond))
        return (found[0] if len(found) == 1 else v.union(found)) or UNKNOWN

    def _library_attribute(
        self, ref: Ref, name: str, site: Place, kind: str, cond: Condition
    ) -> Value:
        if name == "__name__":
            return {String(symbol(ref.path)): True}
        if ref.path.startswith(TORCH_OPS) and ":" in ref.path:
            return {ref if name == "default" else v.Parameters(ref.path): True}
        if name in ("__code__", "__signature__"):
            return {v.Parameters(ref.path): True}
        if name == "__dict__":
            return {v.DirListing(ref.path): True}
        if name in ("__file__", "__path__", "__doc__", "__class__", "__spec__"):
            return UNKNOWN
        ref = ref._replace(path=step(ref.path, name))
        if name != "__init__":
            self.record(kind, ref, site, cond)
        return {ref: True} if ref.path.count(".") < 12 else UNKNOWN

    def enum_strings(self, cls: Unit, field: str = "value") -> Value:
        """The `name` or the `value` of any member of an enum of the engine."""
        if "Enum" not in cls.text.partition(":")[0]:
            return {}
        writes = self.program.ensure(cls).writes
        if field == "name":
            names = (name for _, name in writes if name[0] != "_")
            methods = {child.name for child in cls.children.values()}
            return {String(name): True for name in names if name not in methods}
        return {atom: True for value in writes.values() for atom in value if type(atom) is String}

    def on_BoolOp(self, node: ast.BoolOp) -> Value:
        goes_on: Condition = True
        results: list[Value] = []
        is_and = isinstance(node.op, ast.And)
        for operand in node.values[:-1]:
            value = self.under(goes_on, operand)
            true, false = v.truthy(value), v.falsy(value)
            if is_and:
                results.append({False: false} if false is not False else {})
            else:
                kept = {a: c for a, c in value.items() if a not in (None, False)}
                results.append({True if a is ... else a: c for a, c in kept.items()})
            goes_on = both(goes_on, true if is_and else false)
        return v.union([*results, self.under(goes_on, node.values[-1])])

    def on_UnaryOp(self, node: ast.UnaryOp) -> Value:
        true, false = self.test(node.operand)
        return v.boolean(false, true) if isinstance(node.op, ast.Not) else UNKNOWN

    def on_IfExp(self, node: ast.IfExp) -> Value:
        true, false = self.test(node.test)
        return v.union([self.under(true, node.body), self.under(false, node.orelse)])

    def on_Compare(self, node: ast.Compare) -> Value:
        left = self.evaluate(node.left)
        right, *_ = [self.evaluate(other) for other in node.comparators]
        operator = node.ops[0]
        if left is UNKNOWN or right is UNKNOWN or len(node.ops) > 1:
            return UNKNOWN
        if isinstance(operator, ast.LtE | ast.GtE):
            return includes(*((right, left) if type(operator) is ast.LtE else (left, right)))
        if isinstance(operator, ast.In | ast.NotIn):
            true, false = _contains(left, right)
        elif isinstance(operator, ast.Is | ast.IsNot) and right == v.NONE:
            true = any_of(c for a, c in left.items() if a in (None, ...) or type(a) is Named)
            false = any_of(v.present(a, c) for a, c in left.items() if a is not None)
        else:
            return UNKNOWN
        is_plain = isinstance(operator, ast.In | ast.Is)
        return v.boolean(true, false) if is_plain else v.boolean(false, true)

    def on_BinOp(self, node: ast.BinOp) -> Value:
        left, right = self.evaluate(node.left), self.evaluate(node.right)
        if left is not UNKNOWN and isinstance(node.op, ast.Add) and _has_text(left):
            return _concatenated([left, right])
        return UNKNOWN

    def on_JoinedStr(self, node: ast.JoinedStr) -> Value:
        parts = (p.value if isinstance(p, ast.FormattedValue) else p for p in node.values)
        return _concatenated([self.evaluate(part) for part in parts])

    def on_Tuple(self, node: ast.Tuple | ast.List | ast.Set) -> Value:
        if len(node.elts) == 1 and type(node.elts[0]) is ast.Starred:
            spread = self.evaluate(node.elts[0].value)
            if any(type(atom) is v.Parameters for atom in spread):
                return spread
        entries, more, _ = self.sequence(node.elts)
        kind = "tuple" if isinstance(node, ast.Tuple) else "list"
        return self.items(kind, node, dict(enumerate(entries)), more=more)

    on_List = on_Set = on_Tuple

    def items(
        self, kind: str, node: ast.expr, entries: dict[Any, Entry], *, more: bool = False
    ) -> Value:
        unknown = {"spread"} if more else set()
        return {Items(kind, (node.lineno, node.col_offset), entries, unknown): True}

    def sequence(self, nodes: list[ast.expr]) -> tuple[list[Entry], bool, bool]:
        """The entries; whether there may be more; whether some are our own `*args`."""
        entries, more, forwarded = [], False, False
        for node in nodes:
            if type(node) is not ast.Starred:
                name = getattr(node, "id", None) or getattr(node, "attr", "")
                entries.append(Entry(self.evaluate(node), True, "" if more else name))
            elif (items := v.only_items(self.evaluate(node.value))) and items.kind != "dict":
                entries += items.entries.values()
                more = more or bool(items.unknown)
                forwarded = forwarded or items.kind == "*args"
            else:
                more = True
        return entries, more, forwarded

    def on_Dict(self, node: ast.Dict) -> Value:
        entries: dict[str | int, Entry] = {}
        more = False
        for index, (key, item) in enumerate(zip(node.keys, node.values, strict=True)):
            name = only_text(self.evaluate(key)) if key else None
            value = self.evaluate(item)
            if key is None and (other := v.only_items(value)):
                entries.update(other.entries)
                more = more or bool(other.unknown)
            else:
                entries[index if name is None else name] = Entry(value)
                more = more or name is None
        return self.items("dict", node, entries, more=more)

    def on_Subscript(self, node: ast.Subscript) -> Value:
        owner, key = self.evaluate(node.value), self.evaluate(node.slice)
        if owner is UNKNOWN or isinstance(node.slice, ast.Slice):
            return UNKNOWN
        index = node.slice.value if isinstance(node.slice, ast.Constant) else only_text(key)
        if Named("sys.modules") in owner and isinstance(index, str) and self.in_library(index):
            return {Ref(index): True}
        return self.item(owner, index)

    def item(self, owner: Value, key: object) -> Value:
        """The entry at a key; any entry, if the key is not known."""
        found = []
        for atom, cond in owner.items():
            if type(atom) is not Items or not atom.entries:
                found.append(UNKNOWN)
            elif isinstance(key, str | int) and key in atom.entries:
                found.append(v.gate(v.widened(atom.entries[key].value), cond))
            else:
                found.append(v.gate(v.widened(v.union(atom.values())), cond))
        return v.union(found)

    def looped(self, node: ast.expr) -> list[Value] | None:
        """The elements of what a loop goes over, read from another module if they may be names."""
        value = self.evaluate(node)
        is_table = dotted(node).rpartition(".")[2].isupper() and "attr(" in self.unit.text
        return self.elements(self.opened(value) if is_table else value)

    def elements(self, value: Value) -> list[Value] | None:
        """What a loop over the value yields, if that is known and worth following one by one."""
        atom = next(iter(value), None)
        if type(atom) is Defined and (strings := self.enum_strings(atom.unit)):
            return [{text: True} for text in strings]
        items = v.only_items(value)
        if items is None or not 0 < len(items.entries) <= _MAX_UNROLLED:
            return None
        found = items.values()
        if items.kind in ("dict", "**kwargs"):
            found = [{String(k): True} if isinstance(k, str) else UNKNOWN for k in items.entries]
        if all(item is UNKNOWN for item in found):
            return None
        return [*found, UNKNOWN] if items.unknown else found


def only_text(value: Value) -> str | None:
    atom = next(iter(value), None)
    return (
        atom.text if len(value) == 1 and type(atom) is String and v.GAP not in atom.text else None
    )


def _has_text(value: Value) -> bool:
    return any(type(atom) is String for atom in value)


def _concatenated(parts: list[Value]) -> Value:
    result: Value = {String(""): True}
    for part in parts:
        pairs = product(result.items(), part.items())
        result = v.union({_joined(a, b): both(c, d)} for (a, c), (b, d) in pairs)
    return result


def _joined(left: v.Atom, right: v.Atom) -> String:
    a, b = (atom if type(atom) is String else String(v.GAP) for atom in (left, right))
    return String(a.text + b.text, a.site or b.site)


def includes(whole: Value, part: Value) -> Value:
    """Whether a signature or a listing has every one of some names."""
    items = v.only_items(part)
    if items is None or items.unknown:
        return UNKNOWN
    true: Condition = True
    false: Condition = False
    for has, lacks in (_contains(name, whole) for name in items.values()):
        true, false = both(true, has), either(false, lacks)
    return v.boolean(true, false)


def _contains(left: Value, right: Value) -> tuple[Condition, Condition]:
    """`"name" in signature` and `"name" in dir(module)`, which ask the library."""
    name = only_text(left) or ""
    facts: list[bool | str] = [takes(a.path, name) for a in right if type(a) is v.Parameters]
    facts += [exists(step(a.path, name)) for a in right if type(a) is v.DirListing]
    facts = facts if name.isidentifier() else []
    return (any_of(facts), any_of(map(negated, facts))) if facts else (True, True)
