"""Evaluate calls: record those of the library, and follow it into the engine's own functions."""

import ast
import re

from kmatrix.contract.conditions import Condition, both
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine.containers import call_signature_method, call_string_method
from kmatrix.contract.engine.frame import NO_SITE
from kmatrix.contract.engine.program import DIRECT
from kmatrix.contract.engine.reflection import ReflectionWalker
from kmatrix.contract.engine.results import CallContext
from kmatrix.contract.engine.values import UNKNOWN, Arguments, Entry, Items, Ref, String, Value
from kmatrix.contract.model import Place
from kmatrix.contract.outline import Unit, dotted
from kmatrix.contract.spacing import spaced
from kmatrix.contract.uses import INSTANCE, step

# The library is not at hand, so a path is taken for a class if its last name is in CamelCase.
_CLASS_PATH = re.compile(r"[.:]_*[A-Z]\w*[a-z]\w*$")
_LOADER_NAME = re.compile(r"import|module|load|lazy|spec|package", re.IGNORECASE)
# `super().__init__(...)` ends in this, and is checked as a call of the class.
_BASE_CONSTRUCTOR = f".{INSTANCE}.__init__"
_MAX_INLINE_DEPTH = 4


class CallWalker(ReflectionWalker):
    """Evaluates calls.

    A function of the engine is *inlined*, that is, walked again with one call's arguments, if it is
    passed a part of the library or if its uses depend on its arguments.
    """

    def on_Call(self, node: ast.Call) -> Value:
        function = node.func
        name = getattr(function, "attr", None) or getattr(function, "id", "")
        self.found.calls[name].append(CallContext(self.when, self.catches))
        if self.catches:
            self.may_raise("other")
        if type(function) is ast.Subscript and dotted(function.value) and self.program.index:
            # This is how a Triton kernel is launched: `kernel[grid](...)`.
            for ref, _ in v.refs(self.evaluate(function.value)):
                reason = "a call through `[...]` is not checked"
                self.note_unresolved(self.at(node), ref.path, reason)
        if type(function) is not ast.Attribute:
            return self._call(self.evaluate(function), name, self._arguments(node), node)
        owner = self.evaluate(function.value)
        if owner is UNKNOWN:
            self._arguments(node)  # for the uses in them
            return UNKNOWN
        if any(type(atom) is v.SignatureView for atom in owner):
            return call_signature_method(owner, name, self._arguments(node))
        if all(type(atom) is Items and atom.kind != "namespace" for atom in owner):
            return self.call_container_method(owner, name, self._arguments(node), node)
        if all(type(atom) is String for atom in owner):
            return call_string_method(owner, name, self._arguments(node), node)
        callee = self.attribute(owner, name, self.at(node))
        return self._call(callee, name, self._arguments(node), node)

    def _arguments(self, node: ast.Call) -> Arguments:
        """Evaluate a call's arguments, spreading `*` and `**` as far as they are known."""
        positional, more_positional, forwarded = self.evaluate_sequence(node.args)
        keywords: dict[str, Entry] = {}
        written = []
        more_keywords = False
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if keyword.arg:
                keywords[keyword.arg] = Entry(value)
                written.append(keyword.arg)
                continue
            for atom, cond in value.items():
                more_keywords = more_keywords or type(atom) is not Items or bool(atom.incomplete)
                if type(atom) is Items:
                    forwarded = forwarded or atom.kind == "**kwargs"
                    keywords.update(_spread_keywords(atom, cond, value))
        return Arguments(
            positional=positional,
            keywords=keywords,
            more_positional=more_positional,
            more_keywords=more_keywords,
            forwarded=forwarded,
            written=tuple(written),
        )

    def _call(self, callee: Value, name: str, arguments: Arguments, node: ast.Call) -> Value:
        """Call each alternative of `callee`, and return the union of their results."""
        if callee is UNKNOWN:
            self._note_escaped_modules(name, arguments, node)
            return UNKNOWN
        gets_library = self._passes_library(name, arguments)
        if gets_library:
            module = _lazily_loaded_module(name, arguments)
            if module and self.in_library(module):
                return self.import_library(module, self.at(node))
            callee = self.follow_imports(callee)
        results = []
        for atom, cond in callee.items():
            if type(atom) is Ref:
                ref = v.marked_if_shared(atom, callee)
                sole = all(other is None or type(other) is Ref for other in callee)
                result = self._call_library(ref, cond, arguments, node, sole=sole)
            elif type(atom) is v.Partial:
                combined = _combined(atom.arguments, arguments)
                inherited = tuple(atom.arguments.keywords)
                result = self._call_library(atom.ref, cond, combined, node, inherited=inherited)
            elif type(atom) is v.DottedName:
                result = self.call_by_name(atom.name, arguments, node)
            elif type(atom) is v.Defined and not atom.instance:
                call = self._construct if atom.unit.kind == "class" else self._call_function
                result = call(atom.unit, arguments, self.at(node), gets_library)
            elif atom is None:
                continue
            else:
                result = atom.result if type(atom) is v.Closure else UNKNOWN
            results.append(v.gate(result, cond))
        return (results[0] if len(results) == 1 else v.union(results)) or UNKNOWN

    def _note_escaped_modules(self, name: str, arguments: Arguments, node: ast.Call) -> None:
        """Report the library's modules that are passed to unknown code, which may use any name."""
        if not self.program.index or name == "print":
            return
        for value in arguments.values():
            if value is UNKNOWN:
                continue
            for ref, _ in v.refs(value):
                if ":" not in ref.path:
                    reason = "it is handed to code that is not known"
                    self.note_unresolved(self.at(node), ref.path, reason)

    def _passes_library(self, name: str, arguments: Arguments) -> bool:
        """Return whether the callee gets a part of the library, or the name of one."""
        for value in arguments.values():
            if value is UNKNOWN:
                continue
            if self.program.carries(value) == DIRECT:
                return True
            # The bare name is also a common label for a backend, so the callee's name must fit.
            if String(self.program.library) in value and _LOADER_NAME.search(name):
                return True
        return False

    def _call_library(
        self,
        ref: Ref,
        cond: Condition,
        arguments: Arguments,
        node: ast.Call,
        *,
        inherited: tuple[str, ...] = (),
        sole: bool = False,
    ) -> Value:
        """Record a call of the library, and return its result. See `CallShape` for the options."""
        site = self.at(node)
        if arguments.forwarded:
            # This is a wrapper, so the call is reported where the arguments come from.
            if self.call_site:
                site, inherited = self.call_site, (*inherited, *arguments.written)
            if not self.in_nested_scope and self.call_site in (None, NO_SITE):
                self.found.depends_on_arguments = True
        elif arguments.more_positional or arguments.more_keywords:
            self.note_unresolved(site, ref.path, "some of its arguments are known only at run time")
        ref = ref._replace(path=ref.path.removesuffix(_BASE_CONSTRUCTOR))
        unpacked_node, count = self.unpacking
        unpacked = count if unpacked_node is node else 0
        shape = self.shape_of(arguments)._replace(inherited=inherited, unpacked=unpacked, sole=sole)
        self.record_call(ref, site, cond, shape)
        if _CLASS_PATH.search(ref.path):
            return {ref._replace(path=step(ref.path, INSTANCE)): True}
        return UNKNOWN

    def _construct(self, cls: Unit, arguments: Arguments, site: Place, gets_library: bool) -> Value:
        """Return an instance of the engine's class, following the library into its attributes."""
        if gets_library and not re.search(spaced(r"def\b~__init__"), cls.text):
            # It is taken for a dataclass, whose keywords set its fields.
            for field, entry in arguments.keywords.items():
                if self.program.carries(entry.value) == DIRECT:
                    self.write(cls, field, v.union([entry.value, UNKNOWN]))
        if gets_library and len(self.stack) <= _MAX_INLINE_DEPTH:
            for atom in self.member(cls, "__init__"):
                if type(atom) is v.Defined and atom.unit not in self.stack:
                    self.inline(atom.unit, arguments, site)
        return {v.Defined(cls, instance=True): True}

    def _call_function(
        self, function: Unit, arguments: Arguments, site: Place, gets_library: bool
    ) -> Value:
        """Return the result of the engine's function, inlining it if its arguments matter."""
        general_result = self.result_of(function)
        is_forwarder = function in self.program.forwarders
        if not gets_library and not is_forwarder:
            return general_result
        if is_forwarder and arguments.forwarded:
            # This is a wrapper of a wrapper, so its own callers are the ones to report.
            site = self.call_site or NO_SITE
        if len(self.stack) > _MAX_INLINE_DEPTH:
            reason = "is handed the library through too many calls"
            self.note_unresolved(site, function.name, reason)
        elif function not in self.stack:
            return self.inline(function, arguments, site)
        return general_result


def _lazily_loaded_module(callee: str, arguments: Arguments) -> str | None:
    """Return the module that a call such as `LazyLoader("x", globals(), "lib.x")` stands for."""
    if "lazy" in callee.lower() and callee.lstrip("_")[0].isupper() and arguments.positional:
        return v.only_text(arguments.positional[-1].value)
    return None


def _spread_keywords(items: Items, cond: Condition, value: Value) -> dict[str, Entry]:
    """Return the keywords that `**value` passes when it is the alternative `items`."""
    keywords = {}
    for key, entry in items.entries.items():
        if isinstance(key, str):
            is_in_all = all(type(other) is Items and key in other.entries for other in value)
            # A new token is in no frame's `branches`, which makes the keyword optional.
            branch = entry.branch if is_in_all else object()
            keywords[key] = entry._replace(when=both(entry.when, cond), branch=branch)
    return keywords


def _combined(bound: Arguments, arguments: Arguments) -> Arguments:
    """Return the arguments of a call through `functools.partial`."""
    return arguments._replace(
        positional=bound.positional + arguments.positional,
        keywords=bound.keywords | arguments.keywords,
        more_positional=bound.more_positional or arguments.more_positional,
        more_keywords=bound.more_keywords or arguments.more_keywords,
    )
