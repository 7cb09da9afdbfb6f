"""Operators that a library registers with torch, and that engines reach by `torch.ops`."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial

from kmatrix.contract.layout import Package
from kmatrix.contract.library.definitions import Definitions
from kmatrix.contract.library.files import LibraryFile
from kmatrix.contract.library.native import NativeCode
from kmatrix.contract.library.objects import Function, LibraryObject, Opaque
from kmatrix.contract.library.signature import Parameter, Signature, from_schema

_NOT_REGISTERING = re.compile(
    r"(triton|functools|torch)\.(?!library)|staticmethod|lru_cache|cache$"
)


class Operators:
    def __init__(
        self,
        package: Package,
        native: NativeCode,
        file_at: Callable[[str], LibraryFile],
        definitions: Definitions,
    ) -> None:
        self._package = package
        self._native = native
        self._file_at = file_at
        self._definitions = definitions

    def find(self, name: str) -> list[LibraryObject]:
        """By a call or a schema that names it; else a decorated function; else in C++."""
        word = name.encode()
        texts = {
            path: data.decode(errors="replace")
            for path, data in self._package.texts.items()
            if word in data
        }
        for search in (self._registered, self._decorated):
            found = [
                t for path, text in texts.items() for t in search(self._file_at(path), text, name)
            ]
            if found:
                return found
        return self._native.operator(name)

    def _registered(self, file: LibraryFile, text: str, name: str) -> Iterator[LibraryObject]:
        quoted = rf"\(\s*(?:\w+\s*=\s*)?f?[\"'](?:[\w{{}}]+::)?{name}"
        for match in re.finditer(rf"define{quoted}\(([^\"']*?)\)\s*->", text):
            signature = partial(Signature.of, from_schema(match[1]))
            yield Function(file.at(text.count("\n", 0, match.start()) + 1), signature)
        function = r"\s*,?\s*(?:\w+\s*=\s*)?(\w*)"
        call = rf"(@?)[\w.]*(?:custom_op|triton_op|register_op|define){quoted}[\"']{function}"
        for match in re.finditer(call, text) if re.search(rf"[\"':]{name}[\"']", text) else ():
            decorated = re.compile(r"def (\w+)").search(text, match.end()) if match[1] else None
            lines = self._lines(file, decorated[1] if decorated else match[2])
            yield from (self._definitions.function(file, line) for line in lines)
            if not lines:
                yield Opaque(file.at(text.count("\n", 0, match.start()) + 1))

    def _decorated(self, file: LibraryFile, text: str, name: str) -> Iterator[LibraryObject]:
        for line in self._lines(file, name) if f"def {name}(" in text else ():
            details = file.details(line)
            if details and not all(map(_NOT_REGISTERING.match, details["decorators"])):
                has_dummy = not details["tensor_first"] and self._adds_dummy
                rows = [Parameter("dummy")] * has_dummy + details["parameters"]
                yield Function(file.at(line), partial(Signature.of, rows))

    def _lines(self, file: LibraryFile, name: str) -> list[int]:
        return [b.line for _, b in file.bindings.get(name, []) if b.kind == "def"]

    @cached_property
    def _adds_dummy(self) -> bool:
        """Torch dispatches on a tensor, so a decorator may put one before other parameters."""
        return any(b"(Tensor dummy" in data for data in self._package.texts.values())
