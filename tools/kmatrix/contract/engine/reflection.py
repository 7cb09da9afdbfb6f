"""Functions of the standard library that import, look up, probe or wrap."""

import ast
from collections.abc import Iterator
from typing import Any

from kmatrix.contract.conditions import Condition, any_of, both, negated
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine.expressions import Expressions, only_text
from kmatrix.contract.engine.values import UNKNOWN, Arguments, Entry, Ref, String, Value
from kmatrix.contract.model import Place
from kmatrix.contract.uses import INSTANCE, CallShape, exists, step

_SIGNATURES = {"inspect.signature", "inspect.getfullargspec"}
# Each gives back something that is called, or gone through, like its first argument.
_TRANSPARENT = {
    *("functools.cache", "torch.compile", "inspect.unwrap"),
    *("tuple", "list", "sorted", "set", "frozenset", "reversed"),
}


class Reflection(Expressions):
    def call_known(self, name: str, arguments: Arguments, node: ast.Call) -> Value:
        first = arguments.get(0, "name")
        if name in ("importlib.import_module", "__import__", "importlib.util.find_spec"):
            return self._import(name, arguments, self.at(node))
        if name in ("getattr", "hasattr"):
            return self._lookup(name, arguments, self.at(node))
        if name == "dict":
            return self._dict(arguments, node)
        if name == "isinstance":
            self._narrow(node, arguments.get(1))
        if name == "typing.cast":
            return arguments.get(1)
        if name == "types.SimpleNamespace":
            return self.items("namespace", node, arguments.keywords)
        if name == "super":
            return self._super()
        if first is UNKNOWN:
            return UNKNOWN
        if name == "enumerate":
            return self._enumerated(first, node)
        if name in ("functools.partial", "staticmethod"):
            return self._partial(first, arguments, node)
        if name == "setattr" and (attribute := only_text(arguments.get(1))):
            self.out.patched |= {step(r.path, attribute): node.lineno for r, _ in v.refs(first)}
        return first if name in _TRANSPARENT else _derived(name, first)

    def _super(self) -> Value:
        """An instance of the library's class, in a class that has no other base."""
        bases = self.program.bases.get(self.unit.parent or self.unit, [])
        if len(bases) != 1 or self.in_nested_scope or not self.program.index:
            return UNKNOWN
        return instances(dict(v.refs(bases[0]))) or UNKNOWN

    def _enumerated(self, value: Value, node: ast.Call) -> Value:
        pairs = (
            self.items("tuple", node, {0: Entry(UNKNOWN), 1: Entry(element)})
            for element in self.elements(value) or []
        )
        entries = dict(enumerate(map(Entry, pairs)))
        return self.items("list", node, entries) if entries else UNKNOWN

    def import_library(self, module: str, site: Place, given: Condition = True) -> Value:
        ref = Ref(module, self.flags)
        self.record("import", ref, site, given)
        return {ref: True}

    def record_call(
        self,
        ref: Ref,
        site: Place,
        cond: Condition,
        arguments: Arguments,
        inherited: tuple[str, ...] = (),
        **shape_fields: Any,
    ) -> None:
        shape = CallShape(
            tuple(entry.name for entry in arguments.positional),
            tuple((name, entry.when) for name, entry in arguments.keywords.items()),
            arguments.more_positional,
            arguments.more_keywords,
            inherited,
            tuple(
                n for n, entry in arguments.keywords.items() if entry.branch not in self.branches
            ),
            **shape_fields,
        )
        if site.file:
            self.record("call", ref, site, cond, shape)

    def _import(self, function: str, arguments: Arguments, site: Place) -> Value:
        results = []
        package = only_text(arguments.get(1, "package")) or ""
        for atom, cond in self.opened(arguments.get(0, "name")).items():
            if atom is None:
                continue
            text = atom if type(atom) is String else String(v.GAP)
            module = package + text.text if text.text.startswith(".") else text.text
            value = self._import_one(function, module, text.site or site, cond)
            if function == "__import__" and len(arguments.values()) == 1:
                value = {Ref(self.program.library): True} if any(v.refs(value)) else UNKNOWN
            results.append(v.gate(value, cond))
        return v.union(results) or UNKNOWN

    def _import_one(self, function: str, module: str, site: Place, cond: Condition) -> Value:
        if not self.in_library(module) or v.GAP in module:
            self.may_fail("module", "name")
            if self.in_library(module):
                self.ask_callers(site, module.replace(v.GAP, "*"), "its name is made at run time")
            is_known = v.GAP not in module and not function.endswith("find_spec")
            return self.named(module) if is_known else UNKNOWN
        if function.endswith("find_spec"):
            self.record("spec", Ref(module), site, cond)
            return _nonempty({True: exists(module), None: negated(exists(module))})
        return self.import_library(module, site, cond)

    def _lookup(self, function: str, arguments: Arguments, site: Place) -> Value:
        owner, names = arguments.get(0), arguments.get(1)
        default = arguments.get(2) if len(arguments.positional) > 2 else None
        library: Value = dict(v.refs(owner))
        if not library:
            name = only_text(names)
            if function == "hasattr" or owner is UNKNOWN or name is None:
                return UNKNOWN
            return v.union([self.attribute(owner, name, site), default or {}])
        is_feature_test = function == "hasattr" or default is not None
        names = self._spelled(self.opened(names))
        found = v.union(self._lookups(owner, names, site, is_feature_test))
        if not is_feature_test:
            return found
        # Where the owner is not the library, nothing that follows is a use of it.
        facts = [(exists(ref.path), cond) for ref, cond in v.refs(found)]
        there = any_of(both(fact, cond) for fact, cond in facts) if facts else True
        absent = any_of(both(negated(fact), cond) for fact, cond in facts) if facts else True
        if default is None:
            return v.boolean(there, absent)
        present = {atom: v.present(atom, cond) for atom, cond in found.items()}
        return v.union([present, v.gate(default, absent)])

    def _spelled(self, names: Value) -> Value:
        """The strings of an enum, where a name is any of its members."""
        for atom in names:
            if type(atom) is v.Defined and (strings := self.enum_strings(atom.unit)):
                return strings
        return names

    def _lookups(
        self, owner: Value, names: Value, site: Place, is_feature_test: bool
    ) -> Iterator[Value]:
        # `hasattr(m, name)` vouches for whichever of several names `getattr(m, name)` gets.
        is_feature_test = is_feature_test or (
            len(names) > 1 and bool(self.out.calls.get("hasattr"))
        )
        for atom, cond in names.items():
            if type(atom) is String and atom.text.isidentifier():
                kind = "feature-test" if is_feature_test else "attribute"
                yield self.attribute(v.gate(owner, cond), atom.text, atom.site or site, kind)
            elif atom is not None:
                for ref, _ in v.refs(owner):
                    self.ask_callers(site, ref.path, "an attribute's name is made at run time")
                yield UNKNOWN

    def _dict(self, arguments: Arguments, node: ast.Call) -> Value:
        other = v.only_items(arguments.get(0))
        is_whole = other.kind in ("dict", "**kwargs") and not other.unknown if other else False
        entries = (other.entries if other and other.kind != "list" else {}) | arguments.keywords
        more = arguments.more_keywords or (bool(arguments.positional) and not is_whole)
        return self.items("dict", node, entries, more=more)

    def _partial(self, function: Value, arguments: Arguments, node: ast.Call) -> Value:
        given = arguments._replace(positional=arguments.positional[1:])
        result: Value = {}
        for atom, cond in function.items():
            if type(atom) is Ref:
                ref = atom._replace(shared=atom.shared or v.is_shared(function))
                so_far = given._replace(more_positional=True, more_keywords=True)
                self.record_call(ref, self.at(node), cond, so_far, deferred=True)
                result[v.Partial(ref, (node.lineno, node.col_offset), given)] = cond
            else:
                result[...] = True
        return result

    def _narrow(self, node: ast.Call, classes: Value) -> None:
        """After `isinstance(x, C)`, `x` may be a `C`."""
        if node.args and isinstance(subject := node.args[0], ast.Name) and subject.id in self.env:
            known: Value = {a: c for a, c in instances(classes).items() if type(a) is v.Defined}
            if known:
                self.env[subject.id] = v.union([self.env[subject.id], known])


def instances(classes: Value) -> Value:
    """What a variable may be, given its class."""
    found: Value = {}
    for atom, cond in classes.items():
        if type(atom) is v.Defined and atom.unit.kind == "class":
            found[atom._replace(instance=True)] = cond
        elif type(atom) is Ref and ":" in atom.path:
            found[atom._replace(path=step(atom.path, INSTANCE))] = True
    return found


def _nonempty(value: Value) -> Value:
    return {atom: cond for atom, cond in value.items() if cond is not False}


def _derived(function: str, argument: Value) -> Value:
    """The result of a function of one argument."""
    if function in ("bool", "callable"):
        return v.boolean(v.truthy(argument), v.falsy(argument) if function == "bool" else True)
    if function in _SIGNATURES:
        return {v.Parameters(ref.path): cond for ref, cond in v.refs(argument)} or UNKNOWN
    if function in ("dir", "vars"):
        return {v.DirListing(ref.path): cond for ref, cond in v.refs(argument)} or UNKNOWN
    if function == "str":
        return {a: c for a, c in argument.items() if type(a) is v.Parameters} or UNKNOWN
    if function == "type":
        made = [(r, c) for r, c in v.refs(argument) if r.path.endswith(INSTANCE)]
        return {r._replace(path=r.path[: -len(INSTANCE) - 1]): c for r, c in made} or UNKNOWN
    if function in ("all", "any") and (items := v.only_items(argument)) and not items.unknown:
        every: Condition = True
        decides, other = (v.falsy, v.truthy) if function == "all" else (v.truthy, v.falsy)
        for value in items.values():
            every = both(every, other(value))
        some = any_of(map(decides, items.values()))
        if items.entries:
            return v.boolean(every, some) if function == "all" else v.boolean(some, every)
    return UNKNOWN
