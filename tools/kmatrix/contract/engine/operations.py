"""Python's operations on values that need no state of a walk: indexing, joining and testing."""

import ast
from itertools import product
from typing import Any

from kmatrix.contract.conditions import Condition, any_of, both, either, negated
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine.values import (
    UNKNOWN,
    DottedName,
    Entry,
    Items,
    String,
    Value,
)
from kmatrix.contract.uses import exists, step, takes


def container(kind: str, node: ast.expr, entries: dict[Any, Entry], *, more: bool = False) -> Value:
    """Return a new container, made at `node`. With `more`, it may have other entries too."""
    incomplete = {"spread"} if more else set()
    return {Items(kind, (node.lineno, node.col_offset), entries, incomplete): True}


def literal_type(node: ast.expr) -> str:
    """Return the name of a literal's type, "None" for `None`, and "" for any other expression."""
    if type(node) is not ast.Constant:
        return ""
    return "None" if node.value is None else type(node.value).__name__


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
        has, lacks = membership(name, whole)
        has_all, lacks_one = both(has_all, has), either(lacks_one, lacks)
    return v.boolean(has_all, lacks_one)


def membership(left: Value, right: Value) -> tuple[Condition, Condition]:
    """Return when `"name" in signature` or `"name" in dir(module)` may be true, and false."""
    name = v.only_text(left) or ""
    if not name.isidentifier():
        return True, True
    facts: list[bool | str] = [
        takes(atom.path, name) for atom in right if type(atom) is v.SignatureView
    ]
    facts += [exists(step(atom.path, name)) for atom in right if type(atom) is v.DirListing]
    return (any_of(facts), any_of(map(negated, facts))) if facts else (True, True)


def is_none(value: Value) -> tuple[Condition, Condition]:
    """Return when `value is None` may be true, and when it may be false."""
    true = any_of(
        cond
        for atom, cond in value.items()
        if atom in (None, ...) or type(atom) in (DottedName, v.Returned) or v.is_field(atom)
    )
    false = any_of(v.present(atom, cond) for atom, cond in value.items() if atom is not None)
    return true, false


def true_alternatives(value: Value) -> Value:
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
