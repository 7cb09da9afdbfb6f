"""Look up what the statements at a file's top level bind to a name."""

import re
from typing import Protocol

from kmatrix.contract.library.deep import DeepMemo
from kmatrix.contract.library.definers import Definers
from kmatrix.contract.library.definitions import Definitions
from kmatrix.contract.library.files import LibraryFile
from kmatrix.contract.library.modules import ModuleTable, parent_packages
from kmatrix.contract.library.native import NativeCode
from kmatrix.contract.library.objects import (
    Class,
    LibraryObject,
    Missing,
    Module,
    Opaque,
    Unknown,
    known,
)
from kmatrix.contract.library.stars import StarImports
from kmatrix.contract.library.summary import Binding

# A position after the last binding of any file.
_END_OF_FILE = 1 << 30
_CLASS_NAME = re.compile(r"[A-Z]\w*[a-z]\w*")
# A star import from one of these brings nothing that an engine would ask a library for.
_IRRELEVANT_STAR_IMPORTS = ("typing", "math", "enum")


class Lookups(Protocol):
    """The lookups in the rest of the library, into which an import or a dotted name leads."""

    name: str

    def resolve(self, path: str) -> list[LibraryObject] | Missing:
        """Return each object that a path may be, or the point at which it stops existing."""

    def member_of_any(self, owners: list[LibraryObject], name: str) -> list[LibraryObject]:
        """Return what an attribute of any of these objects may be."""

    def in_module(self, module: str, name: str) -> list[LibraryObject]:
        """Return what a module's attribute may be."""


class Bindings:
    """The global names of a library's Python files, each looked up once and on demand."""

    def __init__(
        self, library: Lookups, modules: ModuleTable, native: NativeCode, definers: Definers
    ) -> None:
        self._library = library
        self._modules = modules
        self._native = native
        self._definers = definers
        self._stars = StarImports(modules)
        self.definitions = Definitions(self.resolve_in_file, modules.file_at)
        nothing: list[LibraryObject] = []
        self._globals = DeepMemo(self._find_global, meanwhile=nothing)

    def resolve_in_file(
        self, file: LibraryFile, name: str, before: int = _END_OF_FILE
    ) -> list[LibraryObject]:
        """Return what a dotted name means at a file's top level, ahead of the binding `before`."""
        first, *rest = name.split(".")
        objects = self.find(file, first, before)
        extension = f"{file.module}.{first}"
        if rest and extension in self._modules.binaries:
            objects = [Module(extension, None)]
        for part in rest:
            objects = self._library.member_of_any(objects, part)
        return objects

    def find(self, file: LibraryFile, name: str, before: int = _END_OF_FILE) -> list[LibraryObject]:
        """Return what a file's statements bind to a name, ahead of the binding `before`.

        As in Python, a cycle of imports finds nothing there yet.
        """
        return self._globals.get((file, name, before))

    def _find_global(self, question: tuple[LibraryFile, str, int]) -> list[LibraryObject]:
        """Read the bindings backwards, as far as the first one that is certain to take effect."""
        file, name, before = question
        found: list[LibraryObject] = []
        stars = file.bindings.get("*", [])
        if stars and file.summary and file.summary["replaces_itself"]:
            # Hundreds of them may lead to thousands of files, so the text says which to follow.
            homes = {
                package
                for module in self._definers.binding(name)
                for package in (module, *parent_packages(module))
            }
            stars = [(order, star) for order, star in stars if star.target in homes]
        else:
            stars = self._stars.that_may_bring(file, name)
        bindings = file.bindings.get(name, []) + stars
        for order, binding in sorted(bindings, reverse=True):
            if order >= before:
                continue
            objects = self._bound_by(file, binding, name, order)
            found += objects
            if binding.sure and (known(objects) or binding.kind == "del"):
                break
        if file.summary and name in file.summary["globals"] and found:
            found.append(Opaque())  # a function may assign it again
        return known(found) or found[:1]

    def _bound_by(
        self, file: LibraryFile, binding: Binding, name: str, order: int
    ) -> list[LibraryObject]:
        """Return what one statement binds to a name."""
        if binding.kind == "def":
            return [self.definitions.function(file, binding.line)]
        if binding.kind == "class":
            return [self.definitions.cls(file, binding.line)]
        if binding.kind == "star":
            return self._star_imported(binding, name)
        if binding.kind in ("import", "from"):
            return self._imported(file, binding)
        if binding.kind == "del":
            return []
        return self._assigned(file, binding, order)

    def _assigned(self, file: LibraryFile, binding: Binding, order: int) -> list[LibraryObject]:
        """Return what an assignment of a constant, another name or a call's result binds."""
        place, target = file.at(binding.line), binding.target
        if binding.kind == "value":
            return [Opaque(place, target)]
        found = self.resolve_in_file(file, target, order) if target else []
        if binding.kind == "call":
            found = [obj._replace(instance=True) for obj in found if isinstance(obj, Class)]
        if known(found):
            return known(found)
        # A class that comes out of code which cannot be followed may be an enum bound in C++.
        is_class = _CLASS_NAME.fullmatch(binding.name) and target != "TypeVar"
        enum = self._native.enum(binding.name) if is_class else None
        return [enum or Opaque(place, target if binding.kind == "alias" else "")]

    def _imported(self, file: LibraryFile, binding: Binding) -> list[LibraryObject]:
        """Return what an import binds.

        One that fails in a branch binds nothing. One that fails at the top level is reported as a
        broken library, so its name counts as there, and is not reported a second time.
        """
        opaque: list[LibraryObject] = [Opaque(file.at(binding.line))]
        module, _, name = binding.target.partition(":")
        top = module.partition(".")[0]
        if top != self._library.name and not (
            top.startswith(self._library.name) and self._modules.find(top)
        ):
            return opaque
        submodule = self._modules.find(f"{module}.{name}") if module == file.module else None
        if submodule:
            return [submodule]
        modules = self._library.resolve(module)
        found = [] if isinstance(modules, Missing) else modules
        if name:
            found = self._library.member_of_any(found, name)
        return known(found) or (opaque if binding.sure or found else [])

    def _star_imported(self, binding: Binding, name: str) -> list[LibraryObject]:
        """Return what a `from module import *` binds to a name."""
        module, is_public = binding.target, name[0] != "_"
        if module.partition(".")[0] != self._library.name:
            if binding.sure and is_public and module not in _IRRELEVANT_STAR_IMPORTS:
                return [Unknown(f"it may come from `from {module} import *`")]
            return []
        file = self._modules.file_of(module)
        exported = file.summary["all"] if file and file.summary else None
        is_exported = is_public if exported is None else name in exported
        return (
            self._library.in_module(module, name)
            if is_exported and self._modules.find(module)
            else []
        )
