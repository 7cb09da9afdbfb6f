"""What an extension module shows when only its binary ships: names, and torch schemas."""

import mmap
import re
from collections.abc import Iterator
from functools import partial

from kmatrix.contract.layout import Package
from kmatrix.contract.library.objects import Class, Function, LibraryObject, Opaque
from kmatrix.contract.library.signature import Signature, from_schema
from kmatrix.contract.model import Place

_TVM_FFI = b"__tvm_ffi_"
_SCHEMA = re.compile(rb"(?:\.\w+)?\(([ -~\n]*?)\)\s*->[ -~\n]*\0")
_LONGEST_SCHEMA = 8000


class Binary:
    def __init__(self, package: Package, file: str) -> None:
        self._package = package
        self._place = Place(file, 1)

    def lookup(self, name: str) -> list[LibraryObject]:
        """A name that a binary exports stands in it as a string, alone or in a schema."""
        with self._package.mapped(self._place.file) as data:
            if found := list(self._operators(data, name.encode())):
                return found
            prefix = _TVM_FFI if data.find(b"\0" + _TVM_FFI) >= 0 else b""
            is_there = data.find(prefix + name.encode() + b"\0") >= 0
            return [Opaque(self._place)] if is_there else []

    def submodule(self, name: str) -> list[LibraryObject]:
        """Strings do not say which scope they belong to, so it has all of the binary's names."""
        scope = Class(self._place, lambda member, _: self.lookup(member), list, lambda: None)
        return [scope] if self.lookup(name) else []

    def _operators(self, data: bytes | mmap.mmap, name: bytes) -> Iterator[LibraryObject]:
        at = -1
        while (at := data.find(name, at + 1)) >= 0:
            end, before = at + len(name), data[at - 1 : at]
            schema = _SCHEMA.match(data[end : end + _LONGEST_SCHEMA])
            if schema and not (before.isalnum() or before in b"_ "):
                yield Function(self._place, partial(Signature.of, from_schema(schema[1].decode())))
