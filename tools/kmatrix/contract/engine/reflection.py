"""Evaluate the standard library's functions that import, look up, inspect or wrap something."""

import ast
from collections.abc import Iterator

from kmatrix.contract.conditions import Condition, all_of, any_of, both, negated
from kmatrix.contract.engine import values as v
from kmatrix.contract.engine import versions
from kmatrix.contract.engine.containers import ContainerWalker
from kmatrix.contract.engine.frame import NO_SITE
from kmatrix.contract.engine.operations import container
from kmatrix.contract.engine.values import UNKNOWN, Arguments, Entry, Ref, String, Value
from kmatrix.contract.model import Place
from kmatrix.contract.uses import (
    FOREIGN_RIVAL,
    INSTANCE,
    CallShape,
    canonical,
    exists,
    installed_as,
    step,
)

# Each of these returns something that is called, or iterated over, like its first argument.
_TRANSPARENT = {
    *("functools.cache", "torch.compile", "inspect.unwrap"),
    *("tuple", "list", "sorted", "set", "frozenset", "reversed"),
}
_DISTRIBUTION_LOOKUPS = {
    *(
        f"{module}.{function}"
        for module in ("importlib.metadata", "importlib_metadata")
        for function in ("version", "distribution", "metadata")
    ),
    "pkg_resources.get_distribution",
}


class ReflectionWalker(ContainerWalker):
    """Follows the library through `getattr`, `import_module`, `partial` and the like."""

    def call_by_name(self, name: str, arguments: Arguments, node: ast.Call) -> Value:
        """Return the result of calling the function that has this dotted name."""
        if name in ("importlib.import_module", "__import__", "importlib.util.find_spec"):
            return self._dynamic_import(name, arguments, self.at(node))
        if name in ("getattr", "hasattr"):
            return self._dynamic_lookup(name, arguments, self.at(node))
        if name in _DISTRIBUTION_LOOKUPS:
            return self._ask_for_distribution(arguments.get(0, "distribution_name"), self.at(node))
        if name == "dict":
            return _dict(arguments, node)
        if name == "isinstance":
            self._narrow(node, arguments.get(1))
        if name == "typing.cast":
            return arguments.get(1)
        if name == "types.SimpleNamespace":
            return container("namespace", node, arguments.keywords)
        if name == "super":
            return self._super()
        first = arguments.get(0, "name")
        if first is UNKNOWN:
            return UNKNOWN
        if name == "enumerate":
            return self._enumerate(first, node)
        if name in ("functools.partial", "staticmethod"):
            return self._partial(first, arguments, node)
        if name == "setattr":
            self._note_patch(first, v.only_text(arguments.get(1)), node.lineno)
        return first if name in _TRANSPARENT else _call_unary(name, first)

    def import_library(self, module: str, site: Place, given: Condition = True) -> Value:
        """Record an import of one of the library's modules, and return the module."""
        ref = Ref(module, self.flags)
        self.record("import", ref, site, given)
        return {ref: True}

    def shape_of(self, arguments: Arguments, *, is_only_callee: bool) -> CallShape:
        """Return the shape of a call that is made on the current line."""
        keywords = arguments.keywords.items()
        optional = [
            name
            for name, entry in keywords
            if entry.is_doubtful or (entry.choice and not is_only_callee)
        ]
        # After an unknown `*rest`, positions are not known.
        by_index = [] if arguments.more_positional else enumerate(arguments.positional)
        return CallShape(
            positional=tuple(entry.name for entry in arguments.positional),
            keywords=tuple((name, entry.when) for name, entry in keywords),
            more_positional=arguments.more_positional,
            more_keywords=arguments.more_keywords,
            optional=tuple(optional),
            literals=tuple(
                (str(key), entry.literal) for key, entry in (*by_index, *keywords) if entry.literal
            ),
        )

    def record_call(
        self, ref: Ref, site: Place, given: Condition, shape: CallShape, rival: str
    ) -> None:
        """Record a call of the library, unless it waits for a caller to be reported at."""
        if site != NO_SITE:
            self.record("call", ref, site, given, shape, rival=rival)

    def _ask_for_distribution(self, names: Value, site: Place) -> Value:
        """Evaluate `importlib.metadata.version` and the like, which raise for an absent name."""
        library, results = self.program.library, []
        for atom, cond in names.items():
            name = canonical(atom.text) if type(atom) is String else v.GAP
            if type(atom) is not String or v.GAP in name or not self.program.index:
                self.may_raise("module", "name")
                results.append(UNKNOWN)
                continue
            self.record("distribution", Ref(library), atom.site or site, cond, operation=name)
            self.rely_on(installed_as(name), "import", cond)
            results.append(versions.LIBRARY_VERSION if _may_name(name, library) else UNKNOWN)
        return v.union(results) or UNKNOWN

    def _dynamic_import(self, function: str, arguments: Arguments, site: Place) -> Value:
        """Evaluate `import_module`, `__import__` or `find_spec`, for each name that it may get."""
        results = []
        package = v.only_text(arguments.get(1, "package")) or ""
        for atom, cond in self.follow_imports(arguments.get(0, "name")).items():
            if atom is None:
                continue
            name = atom if type(atom) is String else String(v.GAP)
            module = package + name.text if name.text.startswith(".") else name.text
            value = self._import_one(function, module, name.site or site, cond)
            if function == "__import__" and len(arguments.values()) == 1:
                # With no `fromlist`, it returns the top-level package.
                value = {Ref(self.program.library): True} if any(v.refs(value)) else UNKNOWN
            results.append(v.gate(value, cond))
        return v.union(results) or UNKNOWN

    def _import_one(self, function: str, module: str, site: Place, cond: Condition) -> Value:
        only_finds = function.endswith("find_spec")
        if v.GAP in module or not self.in_library(module):
            self.may_raise("module", "name")
            if self.in_library(module):
                pattern = module.replace(v.GAP, "*")
                self.leave_to_callers(site, pattern, "its name is made at run time")
            return UNKNOWN if v.GAP in module or only_finds else self.resolve_name(module)
        if only_finds:
            self.record("spec", Ref(module), site, cond)
            return v.possible({True: exists(module), None: negated(exists(module))})
        return self.import_library(module, site, cond)

    def _dynamic_lookup(self, function: str, arguments: Arguments, site: Place) -> Value:
        """Evaluate `getattr` or `hasattr`."""
        owner, names = arguments.get(0), arguments.get(1)
        default = arguments.get(2) if len(arguments.positional) > 2 else None
        if not any(v.refs(owner)):
            name = v.only_text(names)
            self.record_operation(owner, "tested")
            if function == "hasattr" or name is None or owner is UNKNOWN:
                return UNKNOWN
            owner = v.forgetting(owner, v.is_result)
            return v.union([self.attribute(owner, name, site), default or {}])
        is_feature_test = function == "hasattr" or default is not None
        names = self._enum_as_strings(self.follow_imports(names))
        found = v.union(self._look_up_each(owner, names, site, is_feature_test))
        if not is_feature_test:
            return found
        # Alternatives outside the library are left out, since no use of it follows from them.
        facts = [(exists(ref.path), cond) for ref, cond in v.refs(found)]
        there = any_of(both(fact, cond) for fact, cond in facts) if facts else True
        absent = any_of(both(negated(fact), cond) for fact, cond in facts) if facts else True
        if default is None:
            return v.boolean(there, absent)
        present = {atom: v.present(atom, cond) for atom, cond in found.items()}
        return v.union([present, v.gate(default, absent)])

    def _enum_as_strings(self, names: Value) -> Value:
        """Return the strings of an enum if `names` may be one of its members, or else `names`."""
        for atom in names:
            strings = self.enum_strings(atom.unit) if type(atom) is v.Defined else {}
            if strings:
                return strings
        return names

    def _look_up_each(
        self, owner: Value, names: Value, site: Place, is_feature_test: bool
    ) -> Iterator[Value]:
        """Yield the owner's attribute for each alternative of a name."""
        # An earlier `hasattr(m, name)` guards whichever of several names `getattr(m, name)` gets.
        follows_hasattr = len(names) > 1 and self.found.calls.get("hasattr")
        kind = "feature-test" if is_feature_test or follows_hasattr else "attribute"
        # With several of each, it is not known which name goes with which owner.
        is_mixed = (
            len(v.without_none(names)) > 1 and len({ref.path for ref, _ in v.refs(owner)}) > 1
        )
        rival = FOREIGN_RIVAL if is_mixed else ""
        for atom, cond in names.items():
            if type(atom) is String and atom.text.isidentifier():
                yield self.attribute(v.gate(owner, cond), atom.text, atom.site or site, kind, rival)
            elif atom is not None:
                for ref, _ in v.refs(owner):
                    self.leave_to_callers(site, ref.path, "an attribute's name is made at run time")
                yield UNKNOWN

    def _note_patch(self, owner: Value, name: str | None, line: int) -> None:
        """Record that `setattr` replaces something in the library."""
        if name:
            for ref, _ in v.refs(owner):
                self.found.patched[step(ref.path, name)] = line

    def _super(self) -> Value:
        """Evaluate `super()`, in a class whose only base is the library's."""
        bases = self.program.bases.get(self.unit.parent or self.unit, [])
        if len(bases) != 1 or self.in_nested_scope or not self.program.index:
            return UNKNOWN
        return instances(dict(v.refs(bases[0]))) or UNKNOWN

    def _enumerate(self, iterable: Value, node: ast.Call) -> Value:
        entries = {
            index: Entry(container("tuple", node, {0: Entry(UNKNOWN), 1: Entry(element)}))
            for index, element in enumerate(self.elements(iterable) or [])
        }
        return container("list", node, entries) if entries else UNKNOWN

    def _partial(self, function: Value, arguments: Arguments, node: ast.Call) -> Value:
        """Evaluate `functools.partial`, and record its arguments as the start of a call."""
        bound = arguments._replace(positional=arguments.positional[1:])
        result: Value = {}
        for atom, cond in function.items():
            if type(atom) is Ref:
                ref = v.marked_if_shared(atom, function)
                shape = self.shape_of(bound, is_only_callee=len(v.without_none(function)) == 1)
                shape = shape._replace(more_positional=True, more_keywords=True, deferred=True)
                self.record_call(ref, self.at(node), cond, shape, self.rival_of(atom, function))
                result[v.Partial(ref, (node.lineno, node.col_offset), bound)] = cond
            else:
                result[...] = True
        return result

    def _narrow(self, node: ast.Call, classes: Value) -> None:
        """After `isinstance(x, C)`, where `C` is the engine's class, let `x` be a `C` too."""
        subject = node.args[0] if node.args else None
        if isinstance(subject, ast.Name) and subject.id in self.variables:
            own: Value = {
                atom: cond for atom, cond in instances(classes).items() if type(atom) is v.Defined
            }
            if own:
                self.variables[subject.id] = v.union([self.variables[subject.id], own])


def instances(classes: Value) -> Value:
    """Return an instance of each alternative that may be a class."""
    found: Value = {}
    for atom, cond in classes.items():
        if type(atom) is v.Defined and atom.unit.kind == "class":
            found[atom._replace(instance=True)] = cond
        elif type(atom) is Ref and ":" in atom.path:
            found[atom._replace(path=step(atom.path, INSTANCE))] = True
    return found


def _may_name(distribution: str, library: str) -> bool:
    """Return whether a distribution is named as the library's own usually is.

    `amd-aiter` and `flashinfer-python` are, and `flashinfer-cubin` is not.
    """
    return f"-{distribution.removesuffix('-python')}".endswith(f"-{canonical(library)}")


def _dict(arguments: Arguments, node: ast.Call) -> Value:
    """Evaluate `dict(other, key=value)`."""
    other = v.only_items(arguments.get(0))
    is_complete = other and other.kind in ("dict", "**kwargs") and not other.incomplete
    copied = other.entries if other and other.kind != "list" else {}
    more = arguments.more_keywords or (bool(arguments.positional) and not is_complete)
    return container("dict", node, copied | arguments.keywords, more=more)


def _call_unary(function: str, argument: Value) -> Value:
    """Return the result of a function that takes one argument and changes nothing."""
    result: Value = {}
    if function == "bool":
        return v.boolean(v.truthy(argument), v.falsy(argument))
    if function == "callable":
        return v.boolean(v.truthy(argument), True)
    if function in ("all", "any"):
        return _all_or_any(function, argument)
    if function in ("inspect.signature", "inspect.getfullargspec"):
        result = {v.SignatureView(ref.path): cond for ref, cond in v.refs(argument)}
    elif function in ("dir", "vars"):
        result = {v.DirListing(ref.path): cond for ref, cond in v.refs(argument)}
    elif function == "str":  # as in `"name" in str(op._schema)`
        result = {atom: cond for atom, cond in argument.items() if type(atom) is v.SignatureView}
    elif function == "type":
        result = {
            ref._replace(path=ref.path[: -len(INSTANCE) - 1]): cond
            for ref, cond in v.refs(argument)
            if ref.path.endswith(INSTANCE)
        }
    return result or UNKNOWN


def _all_or_any(function: str, argument: Value) -> Value:
    """Evaluate `all` or `any`, over a container whose entries are all known."""
    items = v.only_items(argument)
    if items is None or items.incomplete or not items.entries:
        return UNKNOWN
    trues = map(v.truthy, items.values())
    falses = map(v.falsy, items.values())
    if function == "all":
        return v.boolean(all_of(trues), any_of(falses))
    return v.boolean(any_of(trues), all_of(falses))
