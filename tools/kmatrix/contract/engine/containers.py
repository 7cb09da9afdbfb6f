"""Evaluate the methods of dicts, lists, strings and signatures.

Engines collect keyword arguments in dicts, and build the names that they look up from strings.
"""

import ast

from kmatrix.contract.conditions import either
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine.expressions import ExpressionWalker
from kmatrix.contract.engine.operations import (
    concatenated,
    container,
    includes,
    item_at,
    key_value,
)
from kmatrix.contract.engine.values import UNKNOWN, Arguments, Entry, Items, String, Value

# These take no arguments, so they can be run on a known string.
_PLAIN_STRING_METHODS = {"lower", "upper", "capitalize", "title", "strip"}
# Where a container keeps a value that was stored under a key that is not known.
_UNKNOWN_KEY = -1


class ContainerWalker(ExpressionWalker):
    """Follows what is put into containers and taken out of them."""

    def call_container_method(
        self, owner: Value, name: str, arguments: Arguments, node: ast.Call
    ) -> Value:
        """Return the result of a container's method, and apply the change that it makes."""
        if name == "issubset":
            return includes(whole=arguments.get(0), part=owner)
        key = v.only_text(arguments.get(0))
        result = UNKNOWN
        if name in ("get", "pop"):
            default = arguments.get(1) if len(arguments.positional) > 1 else v.NONE
            result = v.union([item_at(owner, key), UNKNOWN if key else default])
        for items in (atom for atom in owner if type(atom) is Items):
            if name == "copy":
                return container(items.kind, node, dict(items.entries), more=bool(items.incomplete))
            if name in ("items", "values", "keys"):
                return _dict_view(items, name, node)
            self._mutate(items, name, key, arguments)
        return result

    def _mutate(self, items: Items, method: str, key: str | None, arguments: Arguments) -> None:
        """Apply a method to a container. An unknown method may add anything."""
        if method == "pop" and key:
            self.discard(items, key)
        elif method == "setdefault":
            self.store(items, key, arguments.get(1))
        elif method == "update":
            self.update(items, arguments)
        elif method in ("pop", "clear", "remove"):
            items.entries.clear()
            items.incomplete.add("changed")
        elif method != "get":
            items.incomplete.add("changed")

    def update(self, items: Items, arguments: Arguments) -> None:
        """Apply `items.update(...)`."""
        other = v.only_items(arguments.get(0))
        added = (other.entries if other else {}) | arguments.keywords
        for key, entry in added.items():
            self.store(items, key if isinstance(key, str) else None, entry.value)
        is_complete = not arguments.positional or (other and not other.incomplete)
        if arguments.more_keywords or not is_complete:
            items.incomplete.add("changed")

    def discard(self, items: Items, key: str) -> None:
        """Remove a key. If only a branch does so, the other branches may still pass it."""
        if items.entries.pop(key, None) and self.tests:
            items.incomplete.add("changed")

    def store(self, items: Items, key: str | None, value: Value) -> None:
        """Apply `items[key] = value`, where `key` is None if it is not known.

        All branches share one container, so a new entry records the branch that added it.
        """
        if key is None:
            items.incomplete.add("changed")
            if self.program.carries(value):
                items.entries[_UNKNOWN_KEY] = Entry(value)
        elif key in items.entries:
            earlier = items.entries[key]
            items.entries[key] = Entry(
                value=v.union([earlier.value, value]),
                when=either(earlier.when, self.when),
                choice=earlier.choice and self._with_this_branch(earlier.choice),
            )
        else:
            items.entries[key] = Entry(
                value, self.when, choice=self.choice() if self.tests else None
            )

    def _with_this_branch(self, earlier: v.BranchChoice) -> v.BranchChoice:
        """Return what the current branch has in common with an earlier one."""
        return v.BranchChoice(self.root, earlier.outcomes & self.choice().outcomes)


def _dict_view(items: Items, method: str, node: ast.Call) -> Value:
    """Return the result of `items()`, `keys()` or `values()`, as a list."""
    elements = {}
    for index, (key, entry) in enumerate(items.entries.items()):
        if method == "items":
            elements[index] = Entry(container("tuple", node, {0: Entry(key_value(key)), 1: entry}))
        else:
            elements[index] = Entry(key_value(key) if method == "keys" else entry.value)
    # What was spread into a dict has an entry of its own already, under an index.
    return container("list", node, elements, more=bool(items.incomplete - {"spread"}))


def call_string_method(owner: Value, name: str, arguments: Arguments, node: ast.Call) -> Value:
    """Return the result of a string's method, for the methods that names are built with."""
    strings = [(atom, cond) for atom, cond in owner.items() if type(atom) is String]
    if name in _PLAIN_STRING_METHODS and not arguments.positional:
        return {atom._replace(text=getattr(atom.text, name)()): cond for atom, cond in strings}
    if name == "join" and owner == {String(""): True}:  # a lowered f-string has this form
        items = v.only_items(arguments.get(0))
        if items and items.kind == "list" and not items.incomplete:
            return concatenated(items.values())
    if name in ("rsplit", "rpartition") and len(strings) == 1:
        string, _ = strings[0]
        separator = v.only_text(arguments.get(0))
        parts = list(string.text.rpartition(separator)) if separator else []
        if name == "rsplit":
            parts = parts[::2]  # taken as `rsplit(separator, 1)`
        entries = [Entry({string._replace(text=part): True}) for part in parts]
        return container("tuple", node, dict(enumerate(entries)), more=not parts)
    return UNKNOWN


def call_signature_method(owner: Value, name: str, arguments: Arguments) -> Value:
    """Return the result of a method of a signature's parameters, such as `.get("name")`."""
    if name == "get" and len(arguments.positional) == 1:
        wanted = Items("list", (0, 0), {0: arguments.positional[0]})
        has_it = includes(whole=owner, part={wanted: True})
        return {None if atom is False else atom: cond for atom, cond in has_it.items()}
    if name == "issuperset":
        return includes(whole=owner, part=arguments.get(0))
    return owner if name == "keys" else UNKNOWN
