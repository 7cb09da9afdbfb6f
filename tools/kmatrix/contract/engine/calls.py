"""Calls: into the library, into the engine's helpers, and to containers and strings."""

import ast
import re

from kmatrix.contract.conditions import Condition, both
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine.expressions import includes, only_text
from kmatrix.contract.engine.program import DIRECT, CallContext
from kmatrix.contract.engine.reflection import Reflection
from kmatrix.contract.engine.values import UNKNOWN, Arguments, Entry, Items, Ref, String, Value
from kmatrix.contract.model import Place
from kmatrix.contract.outline import Unit, dotted
from kmatrix.contract.uses import INSTANCE, step

_CLASS_NAME = re.compile(r"[.:]_*[A-Z]\w*[a-z]\w*$")
_LOADER = re.compile(r"import|module|load|lazy|spec|package", re.IGNORECASE)
_STRING_METHODS = {"lower", "upper", "capitalize", "title", "strip"}
_CONSTRUCTOR = f".{INSTANCE}.__init__"
_MAX_DEPTH = 4


class Calls(Reflection):
    def on_Call(self, node: ast.Call) -> Value:
        function = node.func
        name = getattr(function, "attr", None) or getattr(function, "id", "")
        self.out.calls[name].append(CallContext(self.when, self.catches))
        if self.catches:
            self.may_fail("other")
        if type(function) is ast.Subscript and dotted(function.value) and self.program.index:
            for ref, _ in v.refs(self.evaluate(function.value)):
                self.note_unresolved(
                    self.at(node), ref.path, "a call through `[...]` is not checked"
                )
        if type(function) is not ast.Attribute:
            return self._call(self.evaluate(function), name, self._arguments(node), node)
        owner = self.evaluate(function.value)
        if owner is UNKNOWN:
            self._arguments(node)
            return UNKNOWN
        if any(type(atom) is v.Parameters for atom in owner):
            return _signature_method(owner, name, self._arguments(node))
        if all(type(atom) is Items and atom.kind != "namespace" for atom in owner):
            return self._container_method(owner, name, self._arguments(node), node)
        if all(type(atom) is String for atom in owner):
            return self._string_method(owner, name, self._arguments(node), node)
        callee = self.attribute(owner, name, self.at(node))
        return self._call(callee, name, self._arguments(node), node)

    def _arguments(self, node: ast.Call) -> Arguments:
        positional, more_positional, forwarded = self.sequence(node.args)
        keywords: dict[str, Entry] = {}
        written, more = [], False
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if keyword.arg:
                keywords[keyword.arg] = Entry(value)
                written.append(keyword.arg)
                continue
            for atom, cond in value.items():
                more = more or type(atom) is not Items or bool(atom.unknown)
                if type(atom) is Items:
                    forwarded = forwarded or atom.kind == "**kwargs"
                    keywords.update(_keywords(atom, cond, value))
        return Arguments(positional, keywords, more_positional, more, forwarded, tuple(written))

    def _call(self, callee: Value, name: str, arguments: Arguments, node: ast.Call) -> Value:
        if callee is UNKNOWN:
            self._note_escaped_modules(name, arguments, node)
            return UNKNOWN
        hands_over = self._hands_over(name, arguments)
        if hands_over and (module := self._lazy_module(name, arguments, node)):
            return module
        if hands_over:
            callee = self.opened(callee)
        results = []
        for atom, cond in callee.items():
            if type(atom) is Ref:
                ref = atom._replace(shared=atom.shared or v.is_shared(callee))
                sole = all(other is None or type(other) is Ref for other in callee)
                result = self._call_library(ref, cond, arguments, node, sole=sole)
            elif type(atom) is v.Partial:
                result = self._call_library(atom.ref, cond, _after(atom, arguments), node, atom)
            elif type(atom) is v.Named:
                result = self.call_known(atom.name, arguments, node)
            elif type(atom) is v.Defined and not atom.instance:
                result = self._call_engine(atom.unit, arguments, self.at(node), hands_over)
            elif atom is None:
                continue
            else:
                result = atom.result if type(atom) is v.Closure else UNKNOWN
            results.append(v.gate(result, cond))
        return (results[0] if len(results) == 1 else v.union(results)) or UNKNOWN

    def _note_escaped_modules(self, name: str, arguments: Arguments, node: ast.Call) -> None:
        """What unknown code does with a whole module cannot be seen."""
        for value in arguments.values() if self.program.index and name != "print" else ():
            for ref, _ in v.refs(value) if value is not UNKNOWN else ():
                if ":" not in ref.path:
                    self.note_unresolved(
                        self.at(node), ref.path, "it is handed to code that is not known"
                    )

    def _hands_over(self, name: str, arguments: Arguments) -> bool:
        """Whether the callee gets a part of the library, or the name of one."""
        for value in arguments.values():
            if value is UNKNOWN:
                continue
            if self.program.carries(value) == DIRECT:
                return True
            if String(self.program.library) in value and _LOADER.search(name):
                return True
        return False

    def _lazy_module(self, name: str, arguments: Arguments, node: ast.Call) -> Value | None:
        """`LazyLoader("x", globals(), "library.x")` and its kin stand for the module."""
        if "lazy" in name.lower() and name.lstrip("_")[0].isupper() and arguments.positional:
            module = only_text(arguments.positional[-1].value)
            if module and self.in_library(module):
                return self.import_library(module, self.at(node))
        return None

    def _call_library(
        self,
        ref: Ref,
        cond: Condition,
        arguments: Arguments,
        node: ast.Call,
        partial: v.Partial | None = None,
        *,
        sole: bool = False,
    ) -> Value:
        site, inherited = self.at(node), tuple(partial.arguments.keywords) if partial else ()
        if arguments.forwarded and self.forwarding_for:
            site, inherited = self.forwarding_for, (*inherited, *arguments.written)
        if arguments.forwarded:
            self.out.forwards = self.out.forwards or self._has_own_stars()
        elif arguments.more_positional or arguments.more_keywords:
            self.note_unresolved(site, ref.path, "some of its arguments are known only at run time")
        if ref.path.endswith(_CONSTRUCTOR):
            ref = ref._replace(path=ref.path.removesuffix(_CONSTRUCTOR))
        unpacked = self.unpacking[1] if self.unpacking[0] is node else 0
        self.record_call(ref, site, cond, arguments, inherited, unpacked=unpacked, sole=sole)
        if _CLASS_NAME.search(ref.path):
            return {ref._replace(path=step(ref.path, INSTANCE)): True}
        return UNKNOWN

    def _has_own_stars(self) -> bool:
        """Whether the forwarded arguments are those of the definition being walked."""
        if self.in_nested_scope:
            return False
        return self.forwarding_for is None or self.forwarding_for.file == ""

    def _call_engine(self, unit: Unit, arguments: Arguments, site: Place, follow: bool) -> Value:
        can_follow = len(self.stack) <= _MAX_DEPTH
        if unit.kind == "class":
            if follow and "def __init__" not in unit.text:  # a record, whose fields it sets
                for field, entry in arguments.keywords.items():
                    if self.program.carries(entry.value) == DIRECT:
                        self.write(unit, field, v.union([entry.value, UNKNOWN]))
            for atom in self.member(unit, "__init__") if follow and can_follow else ():
                if type(atom) is v.Defined and atom.unit not in self.stack:
                    self.inline(atom.unit, arguments, site)
            return {v.Defined(unit, instance=True): True}
        result = self.result_of(unit)
        if unit in self.program.forwarders:
            follow = True
            if arguments.forwarded:
                # A wrapper of a wrapper: its own callers are the ones to report.
                site = self.forwarding_for or Place("", 0)
        if follow and not can_follow:
            self.note_unresolved(site, unit.name, "is handed the library through too many calls")
        if follow and can_follow and unit not in self.stack:
            return self.inline(unit, arguments, site)
        return result

    def _container_method(
        self, owner: Value, name: str, arguments: Arguments, node: ast.Call
    ) -> Value:
        key = only_text(arguments.get(0))
        result = UNKNOWN
        if name == "issubset":
            return includes(arguments.get(0), owner)
        if name in ("get", "pop"):
            default = arguments.get(1) if len(arguments.positional) > 1 else v.NONE
            result = v.union([self.item(owner, key), UNKNOWN if key else default])
        for items in (atom for atom in owner if type(atom) is Items):
            if name in ("items", "values", "keys", "copy"):
                return self._view(items, name, node)
            self._change(items, name, key, arguments)
        return result

    def _view(self, items: Items, name: str, node: ast.Call) -> Value:
        more = bool(items.unknown) and items.unknown != {"spread"}
        if name == "copy":
            return self.items(items.kind, node, dict(items.entries), more=bool(items.unknown))
        found = {}
        for index, (key, entry) in enumerate(items.entries.items()):
            text: Value = {String(key): True} if isinstance(key, str) else UNKNOWN
            pair = self.items("tuple", node, {0: Entry(text), 1: entry})
            found[index] = Entry({"items": pair, "keys": text, "values": entry.value}[name])
        return self.items("list", node, found, more=more)

    def _change(self, items: Items, name: str, key: str | None, arguments: Arguments) -> None:
        if name == "pop" and key:
            items.entries.pop(key, None)
        elif name == "setdefault":
            self.store(items, key, arguments.get(1))
        elif name == "update":
            other = v.only_items(arguments.get(0))
            for word, entry in ((other.entries if other else {}) | arguments.keywords).items():
                self.store(items, word if isinstance(word, str) else None, entry.value)
            is_whole = not arguments.positional or (other and not other.unknown)
            if arguments.more_keywords or not is_whole:
                items.unknown.add("changed")
        elif name == "pop" or name == "clear" or name == "remove":
            items.entries.clear()
            items.unknown.add("changed")
        elif name != "get":
            items.unknown.add("changed")

    def store(self, items: Items, key: str | None, value: Value) -> None:
        """`items[key] = value`. Branches share the container, so the entry keeps its own test."""
        if key is None:
            items.unknown.add("changed")
            if self.program.carries(value):
                items.entries[-1] = Entry(value)
        elif earlier := items.entries.get(key):
            items.entries[key] = earlier._replace(value=v.union([earlier.value, value]))
        else:
            items.entries[key] = Entry(value, self.when, "", self.branches[-1])

    def _string_method(
        self, owner: Value, name: str, arguments: Arguments, node: ast.Call
    ) -> Value:
        texts = [(atom, cond) for atom, cond in owner.items() if type(atom) is String]
        if name in _STRING_METHODS and not arguments.positional:
            return {a._replace(text=getattr(a.text, name)()): cond for a, cond in texts}
        if name in ("rsplit", "rpartition") and len(texts) == 1:
            text, separator = texts[0][0], only_text(arguments.get(0))
            parts = [*text.text.rpartition(separator)] if separator else []
            parts = parts[::2] if name == "rsplit" else parts
            entries = [Entry({text._replace(text=part): True}) for part in parts]
            return self.items("tuple", node, dict(enumerate(entries)), more=not parts)
        return UNKNOWN


def _signature_method(owner: Value, name: str, arguments: Arguments) -> Value:
    if name == "get" and len(arguments.positional) == 1:
        has = includes(owner, {Items("list", (0, 0), {0: arguments.positional[0]}): True})
        return {None if atom is False else atom: cond for atom, cond in has.items()}
    if name == "issuperset":
        return includes(owner, arguments.get(0))
    return owner if name == "keys" else UNKNOWN


def _keywords(items: Items, cond: Condition, value: Value) -> dict[str, Entry]:
    """The keywords in one of the dicts that a value may be."""
    found = {}
    for key, entry in items.entries.items():
        if isinstance(key, str):
            is_in_all = all(type(other) is Items and key in other.entries for other in value)
            branch = entry.branch if is_in_all else object()
            found[key] = entry._replace(when=both(entry.when, cond), branch=branch)
    return found


def _after(partial: v.Partial, arguments: Arguments) -> Arguments:
    """The arguments of a call through `functools.partial`."""
    first = partial.arguments
    return arguments._replace(
        positional=first.positional + arguments.positional,
        keywords=first.keywords | arguments.keywords,
        more_positional=first.more_positional or arguments.more_positional,
        more_keywords=first.more_keywords or arguments.more_keywords,
    )
