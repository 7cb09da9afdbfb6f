"""The compiled side of a library: extension modules and enums, from C++ or from binaries."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

from kmatrix.contract import layout
from kmatrix.contract.cache import Memo, content_key
from kmatrix.contract.library.objects import Class, Enum, Function, LibraryObject, Opaque
from kmatrix.contract.library.signature import Signature, from_schema
from kmatrix.contract.model import Place

_SUFFIXES = (".cpp", ".cc", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".hip")
_VENDORED = ("third-party", "third_party", "3rdparty", "thirdparty", "external")
_SKIPPED = (*_VENDORED, "build", "test", "tests", "hsa", "configs", "cutlass", "cute")
_BINDS = re.compile(rb"\.def\w*\s*\(|class_\s*<|enum_\s*<|\.attr\s*\(")
_MODULE = re.compile(rb"PYBIND11_MODULE\s*\(\s*(\w+)")


class CppBinding(NamedTuple):
    kind: str
    place: Place
    details: Any


class NativeCode:
    def __init__(self, package: layout.Package, memo: Memo) -> None:
        self._package = package
        self._memo = memo
        self._enums: dict[str, Enum | None] = {}
        self.unbound: set[str] = set()  # names that were sought in the C++, and are not there

    @cached_property
    def _sources(self) -> dict[str, bytes]:
        """The library's own C++. Beside other packages, only folders named after it count."""
        package, name = self._package, self._package.name
        inside = (package.parent / name).relative_to(package.root).as_posix()
        folders = dict.fromkeys(["csrc", "src", "cpp", "include", f"{name}_meta", inside])
        files = [file for folder in folders for file in package.below(folder, _SKIPPED)]
        files += package.top_files
        return package.read_below_root(sorted({f for f in files if f.endswith(_SUFFIXES)}))

    def _parsed(self, file: str) -> Any:
        return self._memo.get(f"c++ {content_key(self._sources[file])}", partial(self._parse, file))

    def _parse(self, file: str) -> dict[str, Any]:
        from kmatrix.contract.library.cpp import read_cpp  # loads tree-sitter

        return read_cpp(self._sources[file])

    def _bound_in(self, files: Iterator[str]) -> dict[str, list[CppBinding]]:
        bound = defaultdict(list)
        for file in files:
            for name, kind, line, details in self._parsed(file)["bound"]:
                bound[name].append(CppBinding(kind, Place(file, line), details))
        return dict(bound)

    @cached_property
    def _bound(self) -> dict[str, list[CppBinding]]:
        return self._bound_in(file for file, data in self._sources.items() if _BINDS.search(data))

    @cached_property
    def _build_files(self) -> str:
        files = ("setup.py", "pyproject.toml", "CMakeLists.txt")
        texts = self._package.read_below_root([f for f in files if f in self._package.top_files])
        return b"\n".join(texts.values()).decode(errors="replace")

    def generates(self, module: str) -> bool:
        """Whether the build names this module's file, as it does one that it writes."""
        file = re.escape(f"{module.rpartition('.')[2]}.py")
        return bool(re.search(rf"[\"'/]{file}[\"']", self._build_files))

    def builds(self, module: str) -> Place | None:
        """Where the C++ that becomes this extension module starts, if there is any."""
        last = module.rpartition(".")[2]
        in_setup = re.search(
            rf"Extension\(\s*(name\s*=\s*)?[\"']{re.escape(module)}[\"']", self._build_files
        )
        if not in_setup and not re.fullmatch(r"_\w+|\w+_(cpp|cuda|ext|C)", last):
            return None
        is_built = in_setup or re.search(rf"[\"'.(]{last}[\"'\s]", self._build_files)
        for file, data in self._sources.items():
            for match in _MODULE.finditer(data):
                is_ours = is_built or f"define TORCH_EXTENSION_NAME {last}".encode() in data
                if match[1] == last.encode() or (match[1] == b"TORCH_EXTENSION_NAME" and is_ours):
                    return Place(file, data.count(b"\n", 0, match.start()) + 1)
        return None

    def names(self, scope: str = "") -> list[str]:
        parts = (path.rpartition(".") for path in self._bound)
        return [name for owner, _, name in parts if owner == scope]

    def lookup(self, path: str, depth: int = 0) -> list[LibraryObject]:
        """What the bindings call `name`, or `submodule.name`, or `Class.name`."""
        objects: list[LibraryObject] = []
        for kind, place, details in self._bound.get(path, []):
            if kind == "def":
                objects.append(Function(place, partial(_signature, details)))
            elif kind == "alias" and depth < 8:
                objects += self.lookup(details, depth + 1) or [Opaque(place)]
            elif kind in ("class", "module"):
                objects.append(self._class(path, place))
            elif kind == "enum":
                objects.append(self.enum(path) or Opaque(place))
            elif kind != "op":
                objects.append(Opaque(place))
        if not objects and path not in self._bound:
            if self._is_quoted(name := path.rpartition(".")[2]):
                return [Opaque()]
            self.unbound.add(name)
        return objects

    def _class(self, path: str, place: Place) -> Class:
        makers = self._bound.get(f"{path}.__init__", [])
        return Class(
            place,
            lambda name, _: self.lookup(f"{path}.{name}"),
            partial(self.names, path),
            partial(_signature, makers[0].details if len(makers) == 1 else None),
        )

    def _is_quoted(self, name: str) -> bool:
        """Whether a macro or a vendored header may bind a name in a way that is not read."""
        quoted = re.compile(rb'(?m)^(?:(?!//).)*?(?:[(,{]|^)\s*"%s"\s*[,)]' % name.encode())
        texts = (*self._sources.values(), *self._vendored_bindings)
        word = f'"{name}"'.encode()
        return any(word in data and quoted.search(_without_arguments(data)) for data in texts)

    @cached_property
    def _vendored_bindings(self) -> list[bytes]:
        package = self._package
        files = (f for top in _VENDORED for f in package.below(top, (*_SKIPPED, "examples")))
        likely = re.compile(r"(python|pybind|binding)[^/]*$")
        chosen = [file for file in files if file.endswith(_SUFFIXES) and likely.search(file)]
        return list(package.read_below_root(chosen).values())

    def operator(self, name: str) -> list[LibraryObject]:
        """An operator that C++ registers with torch by its schema."""
        word = f"{name}(".encode()
        files = (
            f for f, data in self._sources.items() if word in data and b"TORCH_LIBRARY" in data
        )
        found = self._bound_in(files).get(name, [])
        return [
            Function(place, partial(_signature, from_schema(details)))
            for kind, place, details in found
            if kind == "op"
        ]

    @cached_property
    def _bound_enums(self) -> dict[str, list[CppBinding]]:
        sources = self._sources.items()
        return self._bound_in(f for f, data in sources if b"enum_<" in data or b"_enum<" in data)

    def enum(self, name: str) -> Enum | None:
        """A bound enum: names from its `.value()` calls, numbers from its C++ definition."""
        if name not in self._enums:
            bound = next((b for b in self._bound_enums.get(name, []) if b.kind == "enum"), None)
            self._enums[name] = self._read_enum(name, bound) if bound else None
        return self._enums[name]

    def _read_enum(self, name: str, bound: CppBinding) -> Enum:
        place, values = bound.place, {}
        cpp_name = "".join(bound.details)
        defines = re.compile(rb"enum\s+(?:class\s+|struct\s+)?%s\b" % cpp_name.encode())
        for file, data in self._sources.items():
            if defines.search(data) and (found := self._parsed(file)["enums"].get(cpp_name)):
                place, values = Place(file, found[0]), found[1]
                break
        members = {
            path.rpartition(".")[2]: values.get(entry.details)
            for path, entries in self._bound_enums.items()
            for entry in entries
            if entry.kind == "member" and path.rpartition(".")[0] == name
        }
        return Enum(place, members or values, complete=bool(members))


def _signature(rows: Any) -> Signature | None:
    return None if rows is None else Signature.of(rows)


def _without_arguments(data: bytes) -> bytes:
    return re.sub(rb'(?s)arg\("\w+"\)|/\*.*?\*/', b"", data)
