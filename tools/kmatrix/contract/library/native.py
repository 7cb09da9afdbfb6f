"""Find a library's extension modules, bindings, enums and operators in its C++ source."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from kmatrix.contract.cache import Memo, content_key
from kmatrix.contract.folders import FolderListing
from kmatrix.contract.layout import Package
from kmatrix.contract.library.objects import Class, Enum, Function, LibraryObject, Opaque
from kmatrix.contract.library.signature import Signature, from_schema
from kmatrix.contract.library.unread import UnreadLog
from kmatrix.contract.model import HAS_NULL_BYTES, TOO_DEEP, Place
from kmatrix.contract.submodules import NOT_CHECKED_OUT

if TYPE_CHECKING:
    from kmatrix.contract.library.cpp import CppSummary

_CPP_SUFFIXES = (".cpp", ".cc", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".hip")
_BUILD_FILES = ("setup.py", "pyproject.toml", "CMakeLists.txt")
_VENDORED_FOLDERS = ("third-party", "third_party", "3rdparty", "thirdparty", "external")
_SKIPPED_FOLDERS = (
    *_VENDORED_FOLDERS,
    "build",
    "test",
    "tests",
    "hsa",
    "configs",
    "cutlass",
    "cute",
)
_MAY_BIND = re.compile(rb"\.def\w*\s*\(|class_\s*<|enum_\s*<|\.attr\s*\(")
_PYBIND_MODULE = re.compile(rb"PYBIND11_MODULE\s*\(\s*(\w+)")
_EXTENSION_NAME = re.compile(r"_\w+|\w+_(cpp|cuda|ext|C)")
_BINDING_FILE_NAME = re.compile(r"(python|pybind|binding)[^/]*$")
_ARGUMENT_NAME_OR_COMMENT = re.compile(rb'(?s)arg\("\w+"\)|/\*.*?\*/')
_MAX_ALIAS_DEPTH = 8


class CppBinding(NamedTuple):
    """One thing that C++ binds. `CppSummary` lists the kinds, and the details of each."""

    kind: str
    place: Place
    details: Any


class NativeCode:
    """A library's C++, of which only files whose text looks relevant are parsed.

    The bindings of all its extension modules share one namespace, since a binding's own source
    does not say which module it ends up in.
    """

    def __init__(self, package: Package, memo: Memo, unread: UnreadLog) -> None:
        self.unbound: set[str] = set()  # names that were looked up and not found
        self._package = package
        self._memo = memo
        self._unread = unread
        self._enums: dict[str, Enum | None] = {}

    def generates(self, module: str) -> bool:
        """Return whether a build file names this module's `.py` file, and so may write it."""
        file = re.escape(f"{module.rpartition('.')[2]}.py")
        return bool(re.search(rf"[\"'/]{file}[\"']", self._build_text))

    def builds(self, module: str) -> Place | None:
        """Return the `PYBIND11_MODULE` that becomes this extension module, if there is one."""
        name = module.rpartition(".")[2]
        extension = rf"Extension\(\s*(name\s*=\s*)?[\"']{re.escape(module)}[\"']"
        is_in_setup = re.search(extension, self._build_text)
        if not is_in_setup and not _EXTENSION_NAME.fullmatch(name):
            return None
        is_in_build = is_in_setup or re.search(rf"[\"'.(]{name}[\"'\s]", self._build_text)
        definition = f"define TORCH_EXTENSION_NAME {name}".encode()
        for file, data in self._sources.items():
            for match in _PYBIND_MODULE.finditer(data):
                is_by_macro = match[1] == b"TORCH_EXTENSION_NAME"
                if match[1] == name.encode() or (
                    is_by_macro and (is_in_build or definition in data)
                ):
                    return Place(file, data.count(b"\n", 0, match.start()) + 1)
        self._note_miss()
        return None

    def names(self, scope: str = "") -> list[str]:
        """Return the names that are bound in a class or submodule, or else at the top level."""
        parts = (path.rpartition(".") for path in self._bindings)
        return [name for owner, _, name in parts if owner == scope]

    def lookup(self, path: str, depth: int = 0) -> list[LibraryObject]:
        """Return what is bound as `name`, `submodule.name` or `Class.name`."""
        if path not in self._bindings:
            self._note_miss()
            name = path.rpartition(".")[2]
            if self._is_quoted(name):
                return [Opaque()]
            self.unbound.add(name)
            return []
        objects: list[LibraryObject] = []
        for kind, place, details in self._bindings[path]:
            if kind == "def":
                objects.append(Function(place, partial(_signature, details)))
            elif kind == "alias" and depth < _MAX_ALIAS_DEPTH:
                objects += self.lookup(details, depth + 1) or [Opaque(place)]
            elif kind in ("class", "module"):
                objects.append(self._class(path, place))
            elif kind == "enum":
                objects.append(self.enum(path) or Opaque(place))
            elif kind != "op":
                objects.append(Opaque(place))
        return objects

    def operator(self, name: str) -> list[LibraryObject]:
        """Return the operator that C++ registers with torch under this name."""
        word = f"{name}(".encode()
        sources = self._sources.items()
        files = (file for file, data in sources if word in data and b"TORCH_LIBRARY" in data)
        found: list[LibraryObject] = [
            Function(place, partial(_signature, from_schema(details)))
            for kind, place, details in self._bindings_in(files).get(name, [])
            if kind == "op"
        ]
        if not found:
            self._note_miss()
        return found

    def enum(self, name: str) -> Enum | None:
        """Return the enum that is bound under this name, if there is one."""
        if name not in self._enums:
            bindings = self._enum_bindings.get(name, [])
            binding = next((each for each in bindings if each.kind == "enum"), None)
            self._enums[name] = self._read_enum(name, binding) if binding else None
        if self._enums[name] is None:
            self._note_miss()
        return self._enums[name]

    def _read_enum(self, name: str, binding: CppBinding) -> Enum:
        """Take an enum's names from its `.value()` calls, and its numbers from its definition."""
        place, numbers = self._enum_definition(binding.details) or (binding.place, {})
        members = {}
        for path, bindings in self._enum_bindings.items():
            owner, _, member = path.rpartition(".")
            for each in bindings:
                if each.kind == "member" and owner == name:
                    members[member] = numbers.get(each.details)
        # With no `.value()` in sight, a macro or a loop probably binds the C++ names.
        return Enum(place, members or numbers, complete=bool(members))

    def _enum_definition(self, cpp_name: str) -> tuple[Place, dict[str, int | None]] | None:
        """Return where a C++ enum is defined, and the number of each enumerator."""
        header = re.compile(rb"enum\s+(?:class\s+|struct\s+)?%s\b" % cpp_name.encode())
        for file, data in self._sources.items():
            enums = self._summary(file)["enums"] if header.search(data) else {}
            if cpp_name in enums:
                line, numbers = enums[cpp_name]
                return Place(file, line), numbers
        self._note_miss()
        return None

    def _note_miss(self) -> None:
        """Log the files that cannot be searched, since they may hold what was just not found."""
        for file, reason in self._unsearchable.items():
            self._unread.add(file, 1, reason)

    def _class(self, path: str, place: Place) -> Class:
        constructors = self._bindings.get(f"{path}.__init__", [])
        parameters = constructors[0].details if len(constructors) == 1 else None
        return Class(
            place=place,
            member=lambda name, _on_instance: self.lookup(f"{path}.{name}"),
            names=partial(self.names, path),
            signature=partial(_signature, parameters),
        )

    def _is_quoted(self, name: str) -> bool:
        """Return whether a name is a string argument, which a macro or vendored header may bind."""
        word = f'"{name}"'.encode()
        # The string is an element of a list or a call, on a line with no `//` before it.
        as_argument = re.compile(rb'(?m)^(?:(?!//).)*?(?:[(,{]|^)\s*"%s"\s*[,)]' % name.encode())
        return any(
            word in data and as_argument.search(_ARGUMENT_NAME_OR_COMMENT.sub(b"", data))
            for data in (*self._sources.values(), *self._vendored_bindings)
        )

    @cached_property
    def _bindings(self) -> dict[str, list[CppBinding]]:
        sources = self._sources.items()
        return self._bindings_in(file for file, data in sources if _MAY_BIND.search(data))

    @cached_property
    def _enum_bindings(self) -> dict[str, list[CppBinding]]:
        """The bindings of only the files that bind an enum, which are far fewer to parse."""
        return self._bindings_in(
            file for file, data in self._sources.items() if b"enum_<" in data or b"_enum<" in data
        )

    def _bindings_in(self, files: Iterator[str]) -> dict[str, list[CppBinding]]:
        """Return what some files bind, by dotted name."""
        bindings = defaultdict(list)
        for file in files:
            for name, kind, line, details in self._summary(file)["bindings"]:
                bindings[name].append(CppBinding(kind, Place(file, line), details))
        return dict(bindings)

    def _summary(self, file: str) -> "CppSummary":
        data = self._sources[file]

        def parse() -> "CppSummary | None":
            # Imported late, so that a check which the cache answers does not load tree-sitter.
            from kmatrix.contract.library.cpp import read_cpp

            try:
                return read_cpp(data)
            except (RecursionError, MemoryError):
                return None

        summary: CppSummary | None = self._memo.get(f"c++ {content_key(data)}", parse)
        if summary is None:
            self._unread.add(file, 1, TOO_DEEP)
        return summary or {"bindings": [], "enums": {}}

    @cached_property
    def _own_folder(self) -> str:
        package = self._package
        return (package.parent / package.name).relative_to(package.root).as_posix()

    @cached_property
    def _folders(self) -> list[FolderListing]:
        """The usual folders for a library's C++. The rest of the tree may hold others' code."""
        package, name = self._package, self._package.name
        folders = {"csrc", "src", "cpp", "include", f"{name}_meta", self._own_folder}
        return [package.below(folder, _SKIPPED_FOLDERS) for folder in sorted(folders)]

    @cached_property
    def _sources(self) -> dict[str, bytes]:
        """The library's own C++ files."""
        files = {file for folder in self._folders for file in folder.files}
        files.update(self._package.top_files)
        return self._package.read_below_root(sorted(f for f in files if f.endswith(_CPP_SUFFIXES)))

    @cached_property
    def _unsearchable(self) -> dict[str, str]:
        """The C++ files whose text is not at hand, each with the reason."""
        own_folder = f"{self._own_folder}/"
        broken = {
            file: reason
            for folder in self._folders
            for file, reason in folder.broken.items()
            if "/." not in file and _may_be_own_cpp(file, reason)
            # A submodule outside the package holds another project's code.
            if file.startswith(own_folder) or not reason.endswith(NOT_CHECKED_OUT)
        }
        encoded = [f for f, data in self._sources.items() if b"\0" in data and "/." not in f]
        return broken | dict.fromkeys(encoded, HAS_NULL_BYTES)

    @cached_property
    def _vendored_bindings(self) -> list[bytes]:
        """The text of the vendored C++ files whose names suggest that they bind something."""
        files = [
            file
            for folder in _VENDORED_FOLDERS
            for file in self._package.below(folder, (*_SKIPPED_FOLDERS, "examples")).files
            if file.endswith(_CPP_SUFFIXES) and _BINDING_FILE_NAME.search(file)
        ]
        return list(self._package.read_below_root(files).values())

    @cached_property
    def _build_text(self) -> str:
        """The text of all the build files."""
        files = [file for file in _BUILD_FILES if file in self._package.top_files]
        return b"\n".join(self._package.read_below_root(files).values()).decode(errors="replace")


def _may_be_own_cpp(path: str, reason: str) -> bool:
    """Return whether a dangling link stands for C++, or for a folder, that would be searched."""
    name = path.rpartition("/")[2]
    # The reason names the link's target, which is often a submodule that was not checked out.
    is_vendored = name in _SKIPPED_FOLDERS or any(word in reason for word in _VENDORED_FOLDERS)
    return not is_vendored and (name.endswith(_CPP_SUFFIXES) or "." not in name)


def _signature(parameters: Any) -> Signature | None:
    return None if parameters is None else Signature.of(parameters)
