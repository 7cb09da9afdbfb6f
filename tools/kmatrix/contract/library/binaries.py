"""Search a compiled extension module for names and torch schemas, when its source is absent."""

import mmap
import re
from collections.abc import Iterator
from functools import partial

from kmatrix.contract.layout import Package
from kmatrix.contract.library.objects import Class, Function, LibraryObject, Opaque
from kmatrix.contract.library.signature import Signature, from_schema
from kmatrix.contract.model import Place

# A module that is built with TVM FFI exports each function as a symbol with this prefix.
_TVM_FFI_PREFIX = b"__tvm_ffi_"
# What follows an operator's name in its schema: `.overload(parameters) -> results`.
_SCHEMA = re.compile(rb"(?:\.\w+)?\(([ -~\n]*?)\)\s*->[ -~\n]*\0")
_MAX_SCHEMA_LENGTH = 8000


class Binary:
    """An extension module's file. Every name that it binds is in it as a C string."""

    def __init__(self, package: Package, file: str) -> None:
        self.place = Place(file, 1)
        self._package = package

    def lookup(self, name: str) -> list[LibraryObject]:
        """Return the operators with a schema of this name, or else an opaque object, or []."""
        word = name.encode()
        with self._package.mapped(self.place.file) as data:
            operators = list(self._operators(data, word))
            if operators:
                return operators
            if data.find(b"\0" + _TVM_FFI_PREFIX) >= 0:
                word = _TVM_FFI_PREFIX + word
            return [Opaque(self.place)] if data.find(word + b"\0") >= 0 else []

    def submodule(self, name: str) -> list[LibraryObject]:
        """Return a submodule with all of the binary's names, since strings have no scope."""
        if not self.lookup(name):
            return []
        return [
            Class(
                place=self.place,
                member=lambda member, _on_instance: self.lookup(member),
                names=lambda: [],
                signature=lambda: None,
            )
        ]

    def _operators(self, data: bytes | mmap.mmap, name: bytes) -> Iterator[LibraryObject]:
        start = data.find(name)
        while start >= 0:
            end, before = start + len(name), data[start - 1 : start]
            schema = _SCHEMA.match(data[end : end + _MAX_SCHEMA_LENGTH])
            # After a space, the name is a word in some message.
            if schema and not (before.isalnum() or before in b"_ "):
                yield Function(self.place, partial(Signature.of, from_schema(schema[1].decode())))
            start = data.find(name, start + 1)
