"""Evaluate calls: record those of the library, and follow it into the engine's own functions."""

import ast
import re
from collections.abc import Iterator

from kmatrix.contract.conditions import Condition
from kmatrix.contract.engine import choices, versions
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine.containers import call_signature_method, call_string_method
from kmatrix.contract.engine.frame import NO_SITE
from kmatrix.contract.engine.operations import literal_type
from kmatrix.contract.engine.program import DIRECT
from kmatrix.contract.engine.reflection import ReflectionWalker
from kmatrix.contract.engine.results import CallContext
from kmatrix.contract.engine.values import UNKNOWN, Arguments, Entry, Items, Ref, String, Value
from kmatrix.contract.model import Place
from kmatrix.contract.outline import Unit, dotted
from kmatrix.contract.spacing import spaced
from kmatrix.contract.uses import FOREIGN_RIVAL, INSTANCE, canonical, step

# The library is not at hand, so a path is taken for a class if its last name is in CamelCase.
_CLASS_PATH = re.compile(r"[.:]_*[A-Z]\w*[a-z]\w*$")
_LOADER_NAME = re.compile(r"import|module|load|lazy|spec|package", re.IGNORECASE)
# `super().__init__(...)` ends in this, and is checked as a call of the class.
_BASE_CONSTRUCTOR = f".{INSTANCE}.__init__"
_MAX_INLINE_DEPTH = 4
# These take a value of any type, and often serve to find out which it is.
_INSPECTORS = {"isinstance", "type", "len", "hasattr", "getattr", "is_tensor", "print"}
_ASKS_FOR_VERSION = re.compile(r"version|distribution", re.IGNORECASE)
# A test with one of these words may ask what the library takes, in a way that is not followed.
_ASKS_FOR_SUPPORT = re.compile(
    r"support|accept|version|signature|schema|\bhas_|_has_", re.IGNORECASE
)
_VARIADIC = ("print", "zip", "min", "max")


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
            callee = self.evaluate(function)
            return self._call(callee, name, self._arguments(node, callee), node)
        owner = self.evaluate(function.value)
        if owner is UNKNOWN:
            return self._pass(name, self._arguments(node)) or UNKNOWN
        if versions.has_version(owner):
            self._arguments(node)  # for the uses in them
            return versions.undecided_test() if name.endswith("with") else versions.LIBRARY_VERSION
        if any(type(atom) is v.SignatureView for atom in owner):
            return call_signature_method(owner, name, self._arguments(node))
        if all(type(atom) is Items and atom.kind != "namespace" for atom in owner):
            return self.call_container_method(owner, name, self._arguments(node), node)
        if all(type(atom) is String for atom in owner):
            return call_string_method(owner, name, self._arguments(node), node)
        callee = self.attribute(owner, name, self.at(node))
        return self._call(callee, name, self._arguments(node, callee), node)

    def _arguments(self, node: ast.Call, callee: Value = UNKNOWN) -> Arguments:
        """Evaluate a call's arguments, spreading `*` and `**` as far as they are known."""
        # The library's functions change in step with its results, and `zip` takes any number.
        takes_any = any(v.refs(callee)) or getattr(node.func, "id", "") in _VARIADIC
        positional, more_positional, forwarded = self.evaluate_sequence(
            node.args, length_matters=not takes_any
        )
        keywords: dict[str, Entry] = {}
        written = []
        more_keywords = False
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if keyword.arg:
                keywords[keyword.arg] = Entry(value, literal=literal_type(keyword.value))
                written.append(keyword.arg)
                continue
            keywords.update(self._spread_keywords(value, keyword.value))
            for atom in value:
                more_keywords = more_keywords or type(atom) is not Items or bool(atom.incomplete)
                forwarded = forwarded or (type(atom) is Items and atom.kind == "**kwargs")
        return Arguments(
            positional=positional,
            keywords=keywords,
            more_positional=more_positional,
            more_keywords=more_keywords,
            forwarded=forwarded,
            written=tuple(written),
        )

    def _spread_keywords(self, value: Value, node: ast.expr) -> Iterator[tuple[str, Entry]]:
        """Yield the keywords that `**node` passes here.

        One that only a branch adds is meant for this call if no other call gets the same dict, or
        if that branch leads here.
        """
        for key, entry in self.spread(value).items():
            choice = entry.choice
            if not isinstance(key, str) or choices.is_ruled_out(choice, self.root, self.tests):
                continue
            if choice is None:
                yield key, entry
                continue
            variable = re.compile(spaced(rf"\*\*~{re.escape(dotted(node))}\b"))
            is_reused = bool(dotted(node)) and len(variable.findall(self.unit.text)) > 1
            is_for_another = (is_reused or choice.walk is not self.root) and not (
                len(value) == 1 and choices.leads_here(choice, self.root, self.tests)
            )
            is_probed = entry.when is True and any(
                _ASKS_FOR_SUPPORT.search(text) for text, _ in choice.outcomes
            )
            yield key, entry._replace(is_doubtful=entry.is_doubtful or is_for_another or is_probed)

    def _pass(self, name: str, arguments: Arguments) -> Value | None:
        """Note the library's results among a call's arguments. Return a version if it gives one."""
        for value in arguments.values():
            if value is UNKNOWN:
                continue
            if name in _INSPECTORS:
                self.record_operation(value, "tested")
            else:
                self.record_passing(value)
        is_unary = len(arguments.positional) == 1 and not arguments.keywords
        return versions.through_call(name, arguments.get(0)) if is_unary else None

    def _call(self, callee: Value, name: str, arguments: Arguments, node: ast.Call) -> Value:
        """Call each alternative of `callee`, and return the union of their results."""
        version = self._pass(name, arguments)
        if version and not any(v.refs(callee)):
            return version
        if callee is UNKNOWN:
            self._note_escaped_modules(name, arguments, node)
            return UNKNOWN
        callee = self.alternatives(callee)
        gets_library = self._passes_library(name, arguments)
        if gets_library:
            module = _lazily_loaded_module(name, arguments)
            if module and self.in_library(module):
                return self.import_library(module, self.at(node))
            callee = self.follow_imports(callee)
            if name == "partial":
                self._inline_partial(arguments, self.at(node))
        results = []
        for atom, cond in callee.items():
            if type(atom) is Ref:
                result = self._call_library(atom, callee, cond, arguments, node)
            elif type(atom) is v.Partial:
                combined = _combined(atom.arguments, arguments)
                inherited = tuple(atom.arguments.keywords)
                result = self._call_library(atom.ref, callee, cond, combined, node, inherited)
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

    def _inline_partial(self, arguments: Arguments, site: Place) -> None:
        """Follow the library into the engine's function that `partial` binds it to."""
        bound = arguments._replace(
            positional=arguments.positional[1:], more_positional=True, more_keywords=True
        )
        for atom in self.follow_imports(arguments.get(0)):
            if type(atom) is v.Defined and atom.unit.kind == "def":
                self._call_function(atom.unit, bound, site, gets_library=True)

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
            text = v.only_text(value) if _ASKS_FOR_VERSION.search(name) else None
            if text and canonical(self.program.library) in canonical(text):
                return True
        return False

    def _call_library(
        self,
        ref: Ref,
        callee: Value,
        cond: Condition,
        arguments: Arguments,
        node: ast.Call,
        inherited: tuple[str, ...] = (),
    ) -> Value:
        """Record a call of the library, which is one alternative of `callee`. Return its result.

        `inherited` is as in `CallShape`.
        """
        site, rival = self.at(node), self.rival_of(ref, callee)
        is_replaced = self._may_be_replaced(ref)
        if is_replaced and self.in_branch:
            rival = FOREIGN_RIVAL
        if ref in callee:
            ref = v.marked_if_shared(ref, callee)
        if arguments.forwarded:
            # This is a wrapper, so the call is reported where the arguments come from.
            if self.call_site:
                site, inherited = self.call_site, (*inherited, *arguments.written)
            if not self.in_nested_scope and self.call_site in (None, NO_SITE):
                self.found.depends_on_arguments = True
        elif arguments.more_positional or arguments.more_keywords:
            self.note_unresolved(site, ref.path, "some of its arguments are known only at run time")
        ref = ref._replace(path=ref.path.removesuffix(_BASE_CONSTRUCTOR))
        # Alternatives that depend on the library, such as a new and an old name, are not rivals.
        rivals = [atom for atom, when in callee.items() if atom is not None and when is True]
        shape = self.shape_of(arguments, is_only_callee=len(rivals) <= 1 and not is_replaced)
        sole = all(other is None or type(other) is Ref for other in callee)
        self.record_call(ref, site, cond, shape._replace(inherited=inherited, sole=sole), rival)
        if _CLASS_PATH.search(ref.path):
            return {ref._replace(path=step(ref.path, INSTANCE)): True}
        if site == NO_SITE or rival or ref.shared:
            return UNKNOWN
        return {v.Returned(ref.path, site): True}

    def _may_be_replaced(self, ref: Ref) -> bool:
        """Return whether this module gives some object another method of the name of `ref`."""
        name = ref.path.rpartition(".")[2]
        return v.is_field(ref) and name in self.unit.module.attributes_set_on_others

    def _construct(self, cls: Unit, arguments: Arguments, site: Place, gets_library: bool) -> Value:
        """Return an instance of the engine's class, following the library into its attributes."""
        path = self._lazily_imported(cls, arguments) if gets_library else None
        if path:
            self.record("import", Ref(path, self.flags), site)
            return {Ref(path, self.flags): True}
        if gets_library and not re.search(spaced(r"def\b~__init__"), cls.text):
            # It is taken for a dataclass, whose keywords set its fields.
            for field, entry in arguments.keywords.items():
                if self.program.carries(entry.value) == DIRECT:
                    self.write(cls, field, v.union([entry.value, UNKNOWN]))
        if gets_library and len(self.stack) <= _MAX_INLINE_DEPTH:
            for atom in self.member(cls, "__init__"):
                if type(atom) is not v.Defined or atom.unit in self.stack:
                    continue
                if self._claims(atom.unit, arguments):
                    self.inline(atom.unit, arguments, site)
        return {v.Defined(cls, instance=True): True}

    def _claims(self, constructor: Unit, arguments: Arguments) -> bool:
        """Return False if a constructor is walked elsewhere with the same objects of the library.

        A model hands its config down through every layer, and each layer has many users.
        """
        keyed = [*enumerate(arguments.positional), *arguments.keywords.items()]
        telling = {
            (key, atom)
            for key, entry in keyed
            if entry.value is not UNKNOWN
            for atom in entry.value
            if type(atom) is bool or self.program.carries({atom: True}) == DIRECT
        }
        refs = [atom for _, atom in telling if type(atom) is not bool]
        has_only_objects = all(type(ref) is Ref and ref.path.endswith(INSTANCE) for ref in refs)
        if self.catches or not has_only_objects:
            return True
        call = constructor, self.when, frozenset(telling)
        is_first = call not in self.found.constructed
        self.found.constructed.add(call)
        return is_first and self.program.constructed_by.setdefault(call, self.root) is self.root

    def _lazily_imported(self, cls: Unit, arguments: Arguments) -> str | None:
        """Return the path for which an object such as `LazyImport("lib.ops", "gemm")` stands."""
        texts = [v.only_text(value) or "" for value in arguments.values()]
        is_proxy = "import_module" in cls.text and "__call__" in cls.text
        if is_proxy and len(texts) == 2 and self.in_library(texts[0]) and texts[1].isidentifier():
            return step(*texts)
        return None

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


def _combined(bound: Arguments, arguments: Arguments) -> Arguments:
    """Return the arguments of a call through `functools.partial`."""
    return arguments._replace(
        positional=bound.positional + arguments.positional,
        keywords=bound.keywords | arguments.keywords,
        more_positional=bound.more_positional or arguments.more_positional,
        more_keywords=bound.more_keywords or arguments.more_keywords,
    )
