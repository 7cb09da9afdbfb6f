"""Turn a library's Python functions and classes into objects that can be called and looked into."""

import re
from collections.abc import Callable
from functools import cache, partial

from kmatrix.contract.library.details import ClassDetails
from kmatrix.contract.library.files import LibraryFile
from kmatrix.contract.library.objects import Class, Enum, Function, LibraryObject, Opaque, Unknown
from kmatrix.contract.library.signature import Signature
from kmatrix.contract.library.summary import Binding

# Returns what a dotted name means at the top level of a file.
NameResolver = Callable[[LibraryFile, str], list[LibraryObject]]

_BASES_WITHOUT_MEMBERS = {"object", "ABC", "Generic", "Protocol"}
_CONSTANT_NAME = re.compile(r"[A-Z_][A-Z\d_]*|[A-Za-z_]\w*(\.\w+)+")
# Finds `QuantType.No` at the end of `aiter.QuantType.No`.
_ENUM_MEMBER = re.compile(r"^(?:\w+\.)*([A-Z]\w*\.\w+)$")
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
        if any(self._changes_arguments(file, name) for name in details["decorators"]):
            return None
        parameters = [
            (name, kind, self._normalized_default(file, default))
            for name, kind, default in details["parameters"]
        ]
        signature = Signature.of(parameters)._replace(results=tuple(details["results"]))
        return signature.bound() if bound else signature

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

    def _changes_arguments(self, file: LibraryFile, decorator: str) -> bool:
        """Return whether a decorator is the library's own, and changes what it wraps."""
        for obj in self._resolve(file, decorator) if decorator else []:
            if isinstance(obj, Function) and obj.place.file.endswith(".py"):
                details = self._file_at(obj.place.file).function_at(obj.place.line)
                if details and details["changes_arguments"]:
                    return True
        return False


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
            return [Opaque()]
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
        return [Opaque()] if name.startswith("__") else []

    def signature(self) -> Signature | None:
        """Return the signature of calling the class, or None if it is unknown."""
        decorators = self._details["decorators"]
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
        return signature._replace(results=()) if signature else None

    def _bases(self) -> list[LibraryObject]:
        found = (self._resolve(self._file, name) if name else [] for name in self._base_names)
        return [objects[0] if objects else Opaque() for objects in found]

    def _own_member(self, binding: Binding, on_instance: bool) -> LibraryObject:
        if binding.kind == "class":
            return self._definitions.cls(self._file, binding.line)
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


def _last_name(dotted_name: str) -> str:
    return dotted_name.rpartition(".")[2]
