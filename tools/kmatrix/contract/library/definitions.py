"""Python functions and classes of a library, as things that can be called and looked into."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from kmatrix.contract.library.files import LibraryFile
from kmatrix.contract.library.objects import Class, Enum, Function, LibraryObject, Opaque, Unknown
from kmatrix.contract.library.signature import Signature
from kmatrix.contract.library.summary import Binding

# What a dotted name means at the top level of a file.
Resolver = Callable[[LibraryFile, str], list[LibraryObject]]

_EMPTY_BASES = {"object", "ABC", "Generic", "Protocol"}
_CONSTANT = re.compile(r"[A-Z_][A-Z\d_]*|[A-Za-z_]\w*(\.\w+)+")
_MEMBER = re.compile(r"^(?:\w+\.)*([A-Z]\w*\.\w+)$")
_PROPERTIES = {"property", "cached_property", "setter", "deleter"}


def _last(name: str) -> str:
    return name.rpartition(".")[2]


class Definitions:
    def __init__(self, resolve: Resolver, file_at: Callable[[str], LibraryFile]) -> None:
        self._resolve = resolve
        self._file_at = file_at

    def function(self, file: LibraryFile, line: int, *, bound: bool = False) -> Function:
        return Function(file.at(line), cache(partial(self._signature, file, line, bound)))

    def _signature(self, file: LibraryFile, line: int, bound: bool) -> Signature | None:
        """A decorator is taken to keep the signature, unless its source shows otherwise."""
        details = file.details(line)
        if details is None or any(self._reshapes(file, name) for name in details["decorators"]):
            return None
        rows = [(n, kind, self._default(file, text)) for n, kind, text in details["parameters"]]
        signature = Signature.of(rows)._replace(results=tuple(details["results"]))
        return signature.bound() if bound else signature

    def _default(self, file: LibraryFile, text: str | None) -> str | None:
        """A constant's value in place of its name: a change to it shows, a new spelling not."""
        if not text or not _CONSTANT.fullmatch(text):
            return text
        objects = [] if _MEMBER.search(text) else self._resolve(file, text)
        if len(objects) == 1 and isinstance(objects[0], Opaque):
            text = objects[0].literal or text
        return member[1] if (member := _MEMBER.search(text)) else text

    def _reshapes(self, file: LibraryFile, decorator: str) -> bool:
        objects = self._resolve(file, decorator) if decorator else []
        places = [
            t.place for t in objects if isinstance(t, Function) and t.place.file.endswith(".py")
        ]
        return any((self._file_at(f).details(line) or {}).get("reshapes") for f, line in places)

    def cls(self, file: LibraryFile, line: int) -> LibraryObject:
        details = file.details(line)
        if details is None:
            return Opaque(file.at(line))
        bindings = [Binding(*row) for row in details["bindings"]]
        if any(base.endswith(("Enum", "Flag")) for base in details["bases"]):
            return Enum(file.at(line), _members(bindings), not details["open"])
        python = _PythonClass(self, self._resolve, file, details, bindings)
        return Class(file.at(line), python.member, python.names, cache(python.signature))


def _members(bindings: list[Binding]) -> dict[str, int | None]:
    members: dict[str, int | None] = {}
    following: int | None = 1
    for name, kind, _, _, target in bindings:
        value = int(target) if kind == "value" and re.fullmatch(r"-?\d+", target) else None
        members[name] = following if kind == "call" and _last(target) == "auto" else value
        if kind != "def":
            following = None if (last := members[name]) is None else last + 1
    return members


class _PythonClass:
    def __init__(
        self,
        definitions: Definitions,
        resolve: Resolver,
        file: LibraryFile,
        details: Any,
        bindings: list[Binding],
    ) -> None:
        self._definitions = definitions
        self._file = file
        self._details = details
        self._bindings = {binding.name: binding for binding in bindings}
        self._base_names = [b for b in details["bases"] if _last(b) not in _EMPTY_BASES]
        self._resolve = resolve

    def _bases(self) -> list[LibraryObject]:
        found = (self._resolve(self._file, name) if name else [] for name in self._base_names)
        return [objects[0] if objects else Opaque() for objects in found]

    def names(self) -> list[str]:
        return [*self._bindings, *self._details["attributes"]]

    def member(self, name: str, on_instance: bool) -> list[LibraryObject]:
        if binding := self._bindings.get(name):
            return [self._own(binding, on_instance)]
        if name in self._details["attributes"]:
            return [Opaque()]
        for base in self._bases():
            if not isinstance(base, Class):
                return [Unknown("its class derives from one outside the library")]
            if found := base.member(name, on_instance):
                return found
        if name != "__init__" and self._details["open"]:
            return [Unknown("its class makes attributes at run time")]
        return [Opaque()] if name.startswith("__") and name != "__init__" else []

    def _own(self, binding: Binding, on_instance: bool) -> LibraryObject:
        if binding.kind == "class":
            return self._definitions.cls(self._file, binding.line)
        details = self._file.details(binding.line) if binding.kind == "def" else None
        decorators = {_last(name) for name in details["decorators"]} if details else set()
        if details is None or decorators & _PROPERTIES or not binding.sure:
            return Opaque(self._file.at(binding.line))
        bound = "classmethod" in decorators or (on_instance and "staticmethod" not in decorators)
        return self._definitions.function(self._file, binding.line, bound=bound)

    def signature(self) -> Signature | None:
        decorators, bases = self._details["decorators"], list(map(_last, self._base_names))
        if "__init__" not in self._bindings:
            if bases == ["NamedTuple"] or (decorators == ["dataclass"] and not bases):
                return Signature.of(self._details["fields"])
            if decorators or "__new__" in self._bindings:
                return None
        found = self.member("__init__", True)
        if not found:
            return None if bases or self._details["open"] else Signature(())
        signature = found[0].signature() if isinstance(found[0], Function) else None
        return signature and signature._replace(results=())
