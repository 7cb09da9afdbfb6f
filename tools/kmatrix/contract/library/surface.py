"""Resolve a path in one version of a library, as importing it and looking up its names would."""

import re
from functools import cached_property

from kmatrix.contract.cache import Memo
from kmatrix.contract.layout import Package
from kmatrix.contract.library.bindings import Bindings
from kmatrix.contract.library.deep import Postponed
from kmatrix.contract.library.definers import Definers
from kmatrix.contract.library.files import LibraryFile
from kmatrix.contract.library.jit import JitModules
from kmatrix.contract.library.modules import ModuleTable, parent_packages
from kmatrix.contract.library.native import NativeCode
from kmatrix.contract.library.objects import (
    Class,
    Enum,
    Function,
    LibraryObject,
    Missing,
    Module,
    Opaque,
    Unknown,
    known,
)
from kmatrix.contract.library.operators import Operators
from kmatrix.contract.library.release import Release, read_release
from kmatrix.contract.library.run_time import RunTimeNames
from kmatrix.contract.library.unread import UnreadLog
from kmatrix.contract.model import TOO_DEEP, Loaded, Place
from kmatrix.contract.platforms import ANY_GPU
from kmatrix.contract.uses import INSTANCE, TORCH_OPS, split, symbol

_ATTRIBUTES_OF_EVERY_ENUM = {"name", "value", "__members__", "__entries", "__name__", "__int__"}
_GPU_FILE = re.compile(r"\.(cu|cuh|cubin|hip|hsaco)$|/backends/(nvidia|amd)/")


class ApiSurface:
    """Everything that one version of a library offers, read on demand.

    `loaded` is what importing the library really gave, and overrides what the source says.
    """

    def __init__(self, package: Package, memo: Memo, loaded: Loaded | None = None) -> None:
        self.package = package
        self.name = package.name
        self.unread = UnreadLog()
        self.native = NativeCode(package, memo, self.unread)
        self.definers = Definers(package)
        self._jit = JitModules(package, self.native.files)
        self._loaded = loaded or Loaded()
        self._modules = ModuleTable(package, self.native, memo, self._loaded, self.unread)
        self._bindings = Bindings(self, self._modules, self.native, self.definers)
        self._run_time = RunTimeNames(self.name, self._modules, self.definers, self._member)
        self.definitions = self._bindings.definitions
        self._operators = Operators(package, self.native, self.file_at, self.definitions)
        self._paths: dict[str, list[LibraryObject] | Missing] = {}

    def resolve(self, path: str) -> list[LibraryObject] | Missing:
        """Return each object that a path may be, or the point at which it stops existing."""
        if path not in self._paths:
            # This is the answer meanwhile, for a path that leads back to itself.
            self._paths[path] = [Unknown("it is defined in terms of itself")]
            try:
                self._paths[path] = self._resolve(path)
            except RecursionError:
                self._paths[path] = [self.too_deep(path)]
            except Postponed:
                del self._paths[path]  # it will be asked for again
                raise
        return self._paths[path]

    def too_deep(self, path: str) -> Unknown:
        """Log that a path leads through too many definitions to be followed to its end."""
        module = split(path)[0]
        file = self.package.sources.get(module, module)
        self.unread.add(file, 1, f"has `{symbol(path)}`, whose definition {TOO_DEEP}")
        return Unknown(f"its definition {TOO_DEEP}")

    def module(self, name: str) -> Module | None:
        """Return a module that the library ships, builds or was seen to load, or else None."""
        return self._modules.find(name)

    @cached_property
    def release(self) -> Release | None:
        """The distribution and the version, if the tree has metadata."""
        return read_release(self.package)

    @property
    def platform(self) -> str | None:
        """The one platform whose code is in the binaries, or else `ANY_GPU` if it has GPU code."""
        found = set().union(*(binary.platforms for binary in self._modules.binaries.values()))
        if len(found) == 1:
            return found.pop()
        return ANY_GPU if found or any(map(_GPU_FILE.search, self.package.files)) else None

    def file_at(self, path: str) -> LibraryFile:
        """Return the Python file or stub at a path."""
        return self._modules.file_at(path)

    def names(self, owner: LibraryObject, seen: frozenset[str] = frozenset()) -> list[str]:
        """Return the names in an object, as far as they can be listed, to suggest one of them."""
        if isinstance(owner, Enum):
            return list(owner.members)
        if isinstance(owner, Class):
            return owner.names()
        if not isinstance(owner, Module):
            return []
        file = self._modules.file_of(owner.name)
        if file is None or owner.name in seen:
            return self.native.names() if self.native.builds(owner.name) else []
        names = list(file.bindings)
        for _, star in file.bindings.get("*", []):
            names += self.names(Module(star.target, None), seen | {owner.name})
        return names

    def _resolve(self, path: str) -> list[LibraryObject] | Missing:
        module, names = split(path)
        if not names:
            return self._import(module)
        name = names[-1]
        owner_path = path[: -len(name) - 1]
        owners = self.resolve(owner_path)
        if isinstance(owners, Missing):
            return owners
        found = self._with_loaded_enum(path, self.member_of_any(owners, name))
        if names[-3:-2] == [INSTANCE] and not known(found):
            found = self._in_compiled_module(owner_path, name) or found
        return found or Missing(len(names) - 1, owner_path, name, owners)

    def _in_compiled_module(self, field_path: str, name: str) -> list[LibraryObject]:
        """Return a function of the module that an object has compiled, and keeps in a field."""
        object_path, _, field = field_path.rpartition(".")
        objects = self.resolve(object_path)
        found = []
        for obj in [] if isinstance(objects, Missing) else objects:
            if isinstance(obj, Class) and obj.place.file.endswith(".py"):
                found += self._jit.function(
                    self.file_at(obj.place.file), obj.place.line, field, name
                )
        return found

    # Importing a module

    def _import(self, name: str) -> list[LibraryObject] | Missing:
        """Return what `import name` gives."""
        if name.startswith(TORCH_OPS):
            return [Module(name, None)]
        module, redirected = self.module(name), self._redirected(name)
        if module or redirected:
            return [module, *redirected] if module else redirected
        parent, _, last = name.rpartition(".")
        parents = self.resolve(parent) if parent else []
        if isinstance(parents, Missing):
            return parents
        found = self._module_without_file(parent, last, parents)
        if found:
            return found
        if self.native.generates(name) and parent not in self._loaded.names:
            return [Unknown("the build may write this module")]
        return Missing(-1, parent, last, parents)

    def _redirected(self, name: str) -> list[LibraryObject]:
        """Return the module to which an import hook in a package above sends an old name."""
        for package in parent_packages(name):
            file = self._modules.file_of(package)
            if file and file.hooks_imports and file.summary:
                relative = name.removeprefix(f"{package}.")
                for key in {relative, name}.intersection(file.summary["redirects"]):
                    targets = self._run_time.follow_redirect(file, key)
                    return [obj for obj in targets if isinstance(obj, Module)]
        return []

    def _module_without_file(
        self, parent: str, name: str, parents: list[LibraryObject]
    ) -> list[LibraryObject]:
        """Return a submodule that its parent's Python or C++ code puts into `sys.modules`."""
        for owner in parents:
            if not isinstance(owner, Module):
                return self._member(owner, name)
            file = self._modules.file_of(owner.name)
            if file and file.summary and file.summary["makes_modules"]:
                return self._bindings.find(file, name) or self._run_time.follow_redirect(file, name)
            # The parent may be an alias of another package.
            module = self.module(f"{owner.name}.{name}") if owner.name != parent else None
            if module:
                return [module]
            is_folder = (
                owner.name in self._modules.folders and owner.name not in self._modules.binaries
            )
            if owner.name not in self.package.sources and not is_folder:
                return self._extension_submodule(owner, name)
        return []

    def _extension_submodule(self, extension: Module, name: str) -> list[LibraryObject]:
        found: list[LibraryObject] = [
            obj for obj in self._member(extension, name) if isinstance(obj, Class | Unknown)
        ]
        binary = self._modules.binaries.get(extension.name)
        return binary.submodule(name) if binary and not found else found

    # Looking up an attribute

    def member_of_any(self, owners: list[LibraryObject], name: str) -> list[LibraryObject]:
        """Return what an attribute of any of these objects may be."""
        return [obj for owner in owners for obj in self._member(owner, name)]

    def _member(self, owner: LibraryObject, name: str) -> list[LibraryObject]:
        """Return what `owner.name` may be. The name `INSTANCE` calls a class."""
        if isinstance(owner, Module):
            return self.in_module(owner.name, name)
        if isinstance(owner, Class):
            if name == INSTANCE:
                return [owner._replace(instance=True)]
            return owner.member(name, owner.instance)
        if name == INSTANCE:
            return [owner if isinstance(owner, Enum) else Opaque()]
        if isinstance(owner, Enum):
            if name in owner.members:
                return [Enum(None, {}, complete=False)]  # a member, which has `.name` and `.value`
            if name in _ATTRIBUTES_OF_EVERY_ENUM:
                return [Opaque()]
            if owner.complete:
                return []
        return [owner if isinstance(owner, Unknown) else Unknown("its owner's type is not known")]

    def in_module(self, module: str, name: str) -> list[LibraryObject]:
        """Return a module's attribute, corrected by what the module really had when loaded."""
        if module.startswith(TORCH_OPS):
            return self._operators.find(name) or self._operators_in_binaries(name)
        found = self._in_module_source(module, name)
        loaded = self._loaded.names.get(module)
        if loaded is None:
            return found
        if name in loaded:
            return known(found) or [Opaque()]
        if "__getattr__" in loaded:
            return found
        # A submodule is not in `dir()` until something imports it.
        return [obj for obj in found if isinstance(obj, Module) and obj.name == f"{module}.{name}"]

    def _operators_in_binaries(self, name: str) -> list[LibraryObject]:
        binaries = self._modules.binaries.values()
        found = [obj for binary in binaries for obj in binary.operator(self.name, name)]
        return [obj for obj in found if isinstance(obj, Function)] or found

    def _in_module_source(self, module: str, name: str) -> list[LibraryObject]:
        """Return a module's attribute from its Python or stub, its C++, or else its binary."""
        file = self._modules.file_of(module)
        found = self._bindings.find(file, name) if file else []
        is_folder = module in self._modules.folders
        submodule = self.module(f"{module}.{name}") if is_folder else None
        if submodule:
            # An opaque value of the same name, as in `_C = load("_C.so")`, stands for the module.
            return [*(obj for obj in found if not isinstance(obj, Opaque | Unknown)), submodule]
        if found:
            return found
        if file and module in self.package.sources:
            return self._run_time.find(file, name)
        # Python prefers a binary to a folder of the same name, which may hold its stubs.
        binary = self._modules.binaries.get(module)
        if is_folder and not binary:
            return []
        found = self.native.lookup(name) if self.native.builds(module) else []
        return binary.lookup(name) if binary and not found else found

    # Enums as they really loaded

    def _with_loaded_enum(self, path: str, found: list[LibraryObject]) -> list[LibraryObject]:
        """Return the enum that really loaded at this path or another of its names, else `found`."""
        if not self._loaded.enums:
            return found
        places = _enum_places(found)
        members = self._loaded.enums.get(symbol(path))
        if members is None:
            for place in places:
                members = members or self._loaded_enums_by_place.get(place)
        return found if members is None else [Enum(places[0] if places else None, members)]

    @cached_property
    def _loaded_enums_by_place(self) -> dict[Place, dict[str, int]]:
        by_place = {}
        for name, members in self._loaded.enums.items():
            module, _, last = name.rpartition(".")
            if self.module(module):
                for place in _enum_places(self.in_module(module, last)):
                    by_place[place] = dict(members)
        return by_place


def _enum_places(objects: list[LibraryObject]) -> list[Place]:
    """Return the place of each object that may be an enum."""
    return [obj.place for obj in objects if isinstance(obj, Enum | Opaque) and obj.place]
