"""List the modules that a library has: Python files, stubs, folders and extension modules."""

import re

from kmatrix.contract.cache import Memo
from kmatrix.contract.layout import Package, module_name, package_of
from kmatrix.contract.library.binaries import Binary
from kmatrix.contract.library.files import LibraryFile
from kmatrix.contract.library.native import NativeCode
from kmatrix.contract.library.objects import Module
from kmatrix.contract.library.unread import UnreadLog
from kmatrix.contract.model import Loaded, Place


class ModuleTable:
    """Finds a library's modules and their files, without looking inside any Python file."""

    def __init__(
        self, package: Package, native: NativeCode, memo: Memo, loaded: Loaded, unread: UnreadLog
    ) -> None:
        # An extension's file has tags after its name, as in `_C.cpython-312-x86_64-linux-gnu.so`.
        self.binaries = {
            file.partition(".")[0].replace("/", "."): Binary(package, file)
            for file in package.files
            if file.endswith((".so", ".pyd"))
        }
        # Every folder can be imported, with or without an `__init__.py`.
        folders = {package_of(file) for file in package.files}
        self.folders = folders.union(*map(parent_packages, folders))
        self._package = package
        self._native = native
        self._memo = memo
        self._loaded = loaded
        self._unread = unread
        # Dangling links, by the module or package that each would be.
        self._broken = {module_name(path): path for path in package.broken}
        self._stubs = {module_name(file): file for file in package.files if file.endswith(".pyi")}
        self._files: dict[str, LibraryFile] = {}
        self._modules: dict[str, Module | None] = {}

    def find(self, name: str) -> Module | None:
        """Return a module that the library ships, builds or was seen to load, or else None."""
        if name in self._broken:
            path = self._broken[name]
            self._unread.add(path, 1, self._package.broken[path])
        if name not in self._modules:
            place = self._place_of(name)
            exists = place or name in self._loaded.names
            self._modules[name] = Module(name, place) if exists else None
        return self._modules[name]

    def file_at(self, path: str) -> LibraryFile:
        """Return the Python file or stub at a path."""
        if path not in self._files:
            self._files[path] = LibraryFile(self._package, path, self._memo, self._unread)
        return self._files[path]

    def file_of(self, module: str) -> LibraryFile | None:
        """Return a module's Python file, or else its stub, if it has either."""
        path = self._path_of(module)
        return self.file_at(path) if path else None

    def _path_of(self, module: str) -> str | None:
        return self._package.sources.get(module) or self._stubs.get(module)

    def _place_of(self, module: str) -> Place | None:
        path = self._path_of(module)
        if path:
            return Place(path, 1)
        if module in self.binaries:
            return self.binaries[module].place
        if module in self.folders:
            return Place(module.replace(".", "/"), 0)
        return self._native.builds(module)


def parent_packages(module: str) -> list[str]:
    """Return the packages above a module, outermost first."""
    return [module[: dot.start()] for dot in re.finditer(r"\.", module)]
