"""Turn a library's Python functions and classes into objects that can be called and looked into."""

import re
from collections.abc import Callable, Iterator
from functools import cache, partial

from kmatrix.contract.library.details import ClassDetails, FunctionDetails
from kmatrix.contract.library.files import LibraryFile
from kmatrix.contract.library.objects import Class, Enum, Function, LibraryObject, Opaque, Unknown
from kmatrix.contract.library.returns import Returns
from kmatrix.contract.library.signature import KEYWORD_ONLY, Signature
from kmatrix.contract.library.summary import Binding
from kmatrix.contract.model import Place

# Returns what a dotted name means at the top level of a file.
NameResolver = Callable[[LibraryFile, str], list[LibraryObject]]

_BASES_WITHOUT_MEMBERS = {"object", "ABC", "Generic", "Protocol"}
_CONSTANT_NAME = re.compile(r"[A-Z_][A-Z\d_]*|[A-Za-z_]\w*(\.\w+)+")
# Finds `QuantType.No` at the end of `aiter.QuantType.No`.
_ENUM_MEMBER = re.compile(r"^(?:\w+\.)*([A-Z]\w*\.\w+)$")
_IMPORTS = ("import", "from")
# The decorators from outside a library that are known to pass every argument on as it is.
_KEEPS_ARGUMENTS = re.compile(
    r"(abc|contextlib|dataclasses|functools|torch|typing|typing_extensions|warnings)\..*"
    r"|triton\.(jit|language\..*)|staticmethod|classmethod"
)
# Through how many of the library's functions an argument is followed.
_MAX_FORWARDS = 3
_PROPERTIES = {"property", "cached_property", "setter", "deleter"}


class Definitions:
    """Makes an object of the `def` or `class` statement that starts on some line."""

    def __init__(self, resolve: NameResolver, file_at: Callable[[str], LibraryFile]) -> None:
        self._resolve = resolve
        self._file_at = file_at

    def function(self, file: LibraryFile, line: int, *, bound: bool = False) -> Function:
        """Return a function or, if `bound`, a method that is passed its first argument."""
        return Function(file.at(line), cache(partial(self._signature, file, line, bound)))

    def cls(self, file: LibraryFile, line: int) -> LibraryObject:
        """Return a class or an enum, or an opaque object if it does not parse."""
        details = file.class_at(line)
        if details is None:
            return Opaque(file.at(line))
        bindings = [Binding(*row) for row in details["bindings"]]
        if any(base.endswith(("Enum", "Flag")) for base in details["bases"]):
            complete = not details["makes_attributes"]
            return Enum(file.at(line), _enum_members(bindings), complete)
        cls = _PythonClass(self, self._resolve, file, line, details, bindings)
        return Class(file.at(line), cls.member, cls.names, cache(cls.signature))

    def _signature(self, file: LibraryFile, line: int, bound: bool) -> Signature | None:
        """Read a signature. A decorator is taken to keep it, unless its source shows otherwise."""
        details = file.function_at(line)
        if details is None:
            return None
        wrappers = [each for name in details["decorators"] for each in self._described(file, name)]
        if any(wrapper["changes_arguments"] for wrapper in wrappers):
            return None
        parameters = [
            (name, kind, self._normalized_default(file, default), declared)
            for name, kind, default, declared in details["parameters"]
        ]
        added = {name for wrapper in wrappers for name in wrapper["own_keywords"]}
        added -= {name for name, *_ in parameters}
        parameters += [(name, KEYWORD_ONLY, "...", "") for name in sorted(added)]
        doubt = self.doubt_from(file, details["decorators"])
        is_wrapped = doubt or "contextmanager" in map(_last_name, details["decorators"])
        returns = Returns() if is_wrapped else Returns.of(details["returns"])
        signature = Signature.of(parameters)._replace(
            returns=returns, origin=file.at(line), doubt=doubt
        )
        return signature.bound() if bound else signature

    def doubt_from(self, file: LibraryFile, decorators: list[str]) -> str:
        """Return why decorators leave in doubt what they are applied to, or "" if they do not."""
        for name in decorators:
            first, dot, rest = name.partition(".")
            imports = [each for _, each in file.bindings.get(first, []) if each.kind in _IMPORTS]
            full_name = imports[-1].target.replace(":", ".") + dot + rest if imports else name
            if _KEEPS_ARGUMENTS.fullmatch(full_name):
                continue
            # One that is bound nowhere is a builtin, or comes from a star import or a class's body.
            objects = self._resolve(file, name) if name else [Opaque()]
            if not all(isinstance(obj, Function | Class) for obj in objects):
                return f"its decorator `{name or '...'}` may supply or take arguments"
        return ""

    def needs_its_type(self, origin: Place, parameter: str, depth: int = 0) -> bool | None:
        """Return whether a function fails if a parameter has another type, or None if unknown."""
        file = self._file_at(origin.file)
        use = file.parameter_at(origin.line, parameter)
        if use is None or use["is_tested"]:
            return False
        answers = [True if use["is_needed"] or origin.file.endswith(".pyi") else None]
        for callee, key in use["passed_to"] if depth < _MAX_FORWARDS else []:
            objects = self._resolve(file, callee) if callee else []
            found = objects[0] if objects else None
            signature = found.signature() if isinstance(found, Function | Class) else None
            if signature is None:
                # What is neither a method nor the library's own Python is taken for compiled code.
                is_compiled = not callee.startswith("self.") and not _is_class(callee)
                answers.append(is_compiled or None)
            elif (inner := signature.filled_by(key)) and signature.origin:
                # A parameter that is declared otherwise, as with `Optional`, takes other types.
                answers.append(
                    bool(inner.declared)
                    and self.needs_its_type(signature.origin, inner.name, depth + 1)
                )
        return True if True in answers else False if False in answers else None

    def _normalized_default(self, file: LibraryFile, text: str | None) -> str | None:
        """Return a default with a constant's value in place of its name.

        Between releases, a new value then counts as a change, and a new spelling does not.
        """
        if not text or not _CONSTANT_NAME.fullmatch(text):
            return text
        objects = [] if _ENUM_MEMBER.search(text) else self._resolve(file, text)
        if len(objects) == 1 and isinstance(objects[0], Opaque):
            text = objects[0].literal or text
        member = _ENUM_MEMBER.search(text)
        return member[1] if member else text

    def _described(self, file: LibraryFile, decorator: str) -> Iterator[FunctionDetails]:
        """Yield the details of a decorator, if it is a function of the library's own."""
        for obj in self._resolve(file, decorator) if decorator else []:
            if isinstance(obj, Function) and obj.place.file.endswith(".py"):
                details = self._file_at(obj.place.file).function_at(obj.place.line)
                if details:
                    yield details


class _PythonClass:
    """Implements the callbacks of a `Class` for one that is written in Python."""

    def __init__(
        self,
        definitions: Definitions,
        resolve: NameResolver,
        file: LibraryFile,
        line: int,
        details: ClassDetails,
        bindings: list[Binding],
    ) -> None:
        self._definitions = definitions
        self._resolve = resolve
        self._file = file
        self._place = file.at(line)
        self._details = details
        self._bindings = {binding.name: binding for binding in bindings}
        self._base_names = [
            base for base in details["bases"] if _last_name(base) not in _BASES_WITHOUT_MEMBERS
        ]

    def names(self) -> list[str]:
        """Return the class's own names, without inherited ones."""
        return [*self._bindings, *self._details["attributes"]]

    def member(self, name: str, on_instance: bool) -> list[LibraryObject]:
        """Return an attribute of the class or of an instance, searching the bases in order."""
        if name in self._bindings:
            return [self._own_member(self._bindings[name], on_instance)]
        if name in self._details["attributes"]:
            return [Opaque(self._place)]
        for base in self._bases():
            # In `class A(A)`, the base is an earlier `A`, which is not known here.
            if not isinstance(base, Class) or base.place == self._place:
                return [Unknown("its class derives from one outside the library")]
            found = base.member(name, on_instance)
            if found:
                return found
        if name == "__init__":
            return []
        if self._details["makes_attributes"]:
            return [Unknown("its class makes attributes at run time")]
        if "__get__" in self._bindings and on_instance:
            return [Unknown("its class is a descriptor, which stands for what `__get__` returns")]
        if self._details["is_factory"] and on_instance:
            return [Unknown("its class has no objects of its own, and stands for those it makes")]
        if self._definitions.doubt_from(self._file, self._details["decorators"]):
            return [Unknown("its class has a decorator that may add attributes")]
        return [Opaque()] if name.startswith("__") else []

    def signature(self) -> Signature | None:
        """Return the signature of calling the class, or None if it is unknown."""
        decorators = [_last_name(name) for name in self._details["decorators"]]
        bases = [_last_name(base) for base in self._base_names]
        if "__init__" not in self._bindings:
            if bases == ["NamedTuple"] or (decorators == ["dataclass"] and not bases):
                return Signature.of(self._details["fields"])
            if decorators or "__new__" in self._bindings:
                return None
        found = self.member("__init__", on_instance=True)
        if not found:
            return None if bases or self._details["makes_attributes"] else Signature(())
        signature = found[0].signature() if isinstance(found[0], Function) else None
        # The call returns the instance, and not what `__init__` returns.
        doubt = self._definitions.doubt_from(self._file, self._details["decorators"])
        return signature and signature._replace(returns=Returns(), doubt=signature.doubt or doubt)

    def _bases(self) -> list[LibraryObject]:
        found = (self._resolve(self._file, name) if name else [] for name in self._base_names)
        return [objects[0] if objects else Opaque() for objects in found]

    def _own_member(self, binding: Binding, on_instance: bool) -> LibraryObject:
        if binding.kind == "class":
            return self._definitions.cls(self._file, binding.line)
        # A method may have a second name, as after `begin_forward = plan`.
        original = self._bindings.get(binding.target) if binding.kind == "alias" else None
        if original and binding.sure and original.line < binding.line:
            return self._own_member(original, on_instance)
        details = self._file.function_at(binding.line) if binding.kind == "def" else None
        decorators = {_last_name(name) for name in details["decorators"]} if details else set()
        if details is None or decorators & _PROPERTIES or not binding.sure:
            return Opaque(self._file.at(binding.line))
        bound = "classmethod" in decorators or (on_instance and "staticmethod" not in decorators)
        return self._definitions.function(self._file, binding.line, bound=bound)


def _enum_members(bindings: list[Binding]) -> dict[str, int | None]:
    """Return each name in an enum's body, with its number if it is an integer or `auto()`."""
    members: dict[str, int | None] = {}
    next_auto: int | None = 1
    for binding in bindings:
        number = None
        if binding.kind == "value" and re.fullmatch(r"-?\d+", binding.target):
            number = int(binding.target)
        elif binding.kind == "call" and _last_name(binding.target) == "auto":
            number = next_auto
        members[binding.name] = number
        if binding.kind != "def":
            next_auto = None if number is None else number + 1
    return members


def _is_class(dotted_name: str) -> bool:
    return _last_name(dotted_name)[:1].isupper()


def _last_name(dotted_name: str) -> str:
    return dotted_name.rpartition(".")[2]
