"""Answers what a path means in one library, reading only the files that the answer needs."""

import re
from functools import cached_property

from kmatrix.contract.cache import Memo
from kmatrix.contract.layout import Package, module_name, package_of
from kmatrix.contract.library.binaries import Binary
from kmatrix.contract.library.definitions import Definitions
from kmatrix.contract.library.files import LibraryFile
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
from kmatrix.contract.library.summary import Binding
from kmatrix.contract.model import Loaded, Place, Unresolved
from kmatrix.contract.uses import INSTANCE, TORCH_OPS, split, symbol

_END = 1 << 30
_OF_EVERY_ENUM = {"name", "value", "__members__", "__entries", "__name__", "__int__"}
_CLASS_NAME = re.compile(r"[A-Z]\w*[a-z]\w*")


class ApiSurface:
    def __init__(self, package: Package, memo: Memo, loaded: Loaded | None = None) -> None:
        self.package = package
        self.name = package.name
        self.unreadable: list[Unresolved] = []
        self.native = NativeCode(package, memo)
        self._memo = memo
        self._loaded = loaded or Loaded()
        self._files: dict[str, LibraryFile] = {}
        self._definitions = Definitions(self._dotted, self.file_at)
        self._operators = Operators(package, self.native, self.file_at, self._definitions)
        self._paths: dict[str, list[LibraryObject] | Missing] = {}
        self._globals: dict[tuple[str, str, int], list[LibraryObject]] = {}
        self._modules: dict[str, Module | None] = {}
        self._stubs = {module_name(f): f for f in package.files if f.endswith(".pyi")}
        binaries = (f for f in package.files if f.endswith((".so", ".pyd")))
        self._binaries = {f.partition(".")[0].replace("/", "."): f for f in binaries}
        self._folders = {f.rpartition("/")[0].replace("/", ".") for f in package.files}
        self._folders |= {n[: m.start()] for n in self._folders for m in re.finditer(r"\.", n)}

    def file_at(self, path: str) -> LibraryFile:
        if path not in self._files:
            self._files[path] = LibraryFile(self.package, path, self._memo, self.unreadable)
        return self._files[path]

    def file_of(self, module: str) -> LibraryFile | None:
        path = self.package.sources.get(module) or self._stubs.get(module)
        return self.file_at(path) if path else None

    def resolve(self, path: str) -> list[LibraryObject] | Missing:
        """Each thing that a path may be, or else where it ends."""
        if path not in self._paths:
            self._paths[path] = [Unknown("it is defined in terms of itself")]
            self._paths[path] = self._resolve(path)
        return self._paths[path]

    def _resolve(self, path: str) -> list[LibraryObject] | Missing:
        module, names = split(path)
        if not names:
            return self._import(module)
        owner = path[: -len(names[-1]) - 1]
        objects = self.resolve(owner)
        if isinstance(objects, Missing):
            return objects
        found = [obj for parent in objects for obj in self.member(parent, names[-1])]
        return self._as_loaded(path, found) or Missing(len(names) - 1, owner, names[-1], objects)

    def _import(self, name: str) -> list[LibraryObject] | Missing:
        if name.startswith(TORCH_OPS):
            return [Module(name, None)]
        module, redirected = self.module(name), self._redirected(name)
        if module or redirected:
            return [module, *redirected] if module else redirected
        parent, _, last = name.rpartition(".")
        objects = self.resolve(parent) if parent else []
        if isinstance(objects, Missing):
            return objects
        if found := self._made_module(parent, last, objects):
            return found
        if self.native.generates(name) and parent not in self._loaded.names:
            return [Unknown("the build may write this module")]
        return Missing(-1, parent, last, objects)

    def _redirected(self, name: str) -> list[LibraryObject]:
        """Where the import hook of a package above it sends an old path."""
        for dot in re.finditer(r"\.", name):
            file, rest = self.file_of(name[: dot.start()]), name[dot.end() :]
            if file and file.hooks_imports and file.summary:
                for key in {rest, name}.intersection(file.summary["tables"]):
                    return [t for t in self._forwarded(file, key) if isinstance(t, Module)]
        return []

    def _made_module(
        self, parent: str, name: str, objects: list[LibraryObject]
    ) -> list[LibraryObject]:
        """A module that has no file: its parent's code, or C++, puts it in `sys.modules`."""
        for obj in objects:
            if not isinstance(obj, Module):
                return self.member(obj, name)
            file = self.file_of(obj.name)
            if file and file.summary and file.summary["makes_modules"]:
                return self._global(file, name) or self._forwarded(file, name)
            if obj.name != parent and (module := self.module(f"{obj.name}.{name}")):
                return [module]
            if obj.name not in self.package.sources and obj.name not in self._folders:
                found = [t for t in self.member(obj, name) if isinstance(t, Class | Unknown)]
                binary = self._binary(obj.name)
                return [*found] if found or not binary else binary.submodule(name)
        return []

    def _binary(self, module: str) -> Binary | None:
        return Binary(self.package, self._binaries[module]) if module in self._binaries else None

    def module(self, name: str) -> Module | None:
        if name not in self._modules:
            files = (self.package.sources, self._stubs, self._binaries)
            if file := next((by_module[name] for by_module in files if name in by_module), None):
                place: Place | None = Place(file, 1)
            elif name in self._folders:
                place = Place(name.replace(".", "/"), 0)
            else:
                place = self.native.builds(name)
            is_there = place or name in self._loaded.names
            self._modules[name] = Module(name, place) if is_there else None
        return self._modules[name]

    def member(self, owner: LibraryObject, name: str) -> list[LibraryObject]:
        if isinstance(owner, Module):
            return self._in_module(owner.name, name)
        if name == INSTANCE:
            made = owner if isinstance(owner, Enum) else Opaque()
            return [owner._replace(instance=True) if isinstance(owner, Class) else made]
        if isinstance(owner, Class):
            return owner.member(name, owner.instance)
        if isinstance(owner, Enum) and name in owner.members:
            return [Enum(None, {}, complete=False)]
        if isinstance(owner, Enum) and name in _OF_EVERY_ENUM:
            return [Opaque()]
        if isinstance(owner, Enum) and owner.complete:
            return []
        return [owner if isinstance(owner, Unknown) else Unknown("its owner's type is not known")]

    def _in_module(self, module: str, name: str) -> list[LibraryObject]:
        if module.startswith(TORCH_OPS):
            binaries = (Binary(self.package, file) for file in self._binaries.values())
            in_binaries = (t for b in binaries for t in b.lookup(name) if isinstance(t, Function))
            return self._operators.find(name) or list(in_binaries)
        found = self._read_in_module(module, name)
        if (loaded := self._loaded.names.get(module)) is not None:
            if name in loaded:
                return known(found) or [Opaque()]
            if "__getattr__" not in loaded:
                return [t for t in found if isinstance(t, Module) and t.name == f"{module}.{name}"]
        return found

    def _read_in_module(self, module: str, name: str) -> list[LibraryObject]:
        file, dotted = self.file_of(module), f"{module}.{name}"
        found = self._global(file, name) if file else []
        if module in self._folders and (submodule := self.module(dotted)):
            # `_C = load("_C.so")` stands for the binary.
            return [*(t for t in found if not isinstance(t, Opaque | Unknown)), submodule]
        if found or module in self.package.sources:
            return found or (self._unlisted(file, name) if file else [])
        if module in self._folders:
            return []
        if self.native.builds(module) and (found := self.native.lookup(name)):
            return found
        return binary.lookup(name) if (binary := self._binary(module)) else []

    def _unlisted(self, file: LibraryFile, name: str) -> list[LibraryObject]:
        """A name that no statement of a module binds, and that its code may still provide."""
        summary = file.summary
        if summary is None:
            return [Unknown(f"{file.path} cannot be parsed")]
        if name in summary["globals"] or (name.startswith("__") and name != "__version__"):
            return [Opaque()]
        if not summary["lazy"] and not summary["makes_names"]:
            return []
        if name in summary["strings"]:
            return self._forwarded(file, name)
        return [] if summary["closed"] else [Unknown(f"{file.module} makes names at run time")]

    def _forwarded(self, file: LibraryFile, name: str) -> list[LibraryObject]:
        """Where a row of a table leads: to `name` in another module, or to that module."""
        summary = file.summary
        assert summary
        target, *renamed = summary["tables"].get(name, [""])
        target, _, after_colon = target.partition(":")
        member = renamed[0] if renamed else after_colon
        for module in _meanings(target, package_of(file.path)):
            if found := self.module(module):
                if not member and summary["makes_modules"] and not summary["gives_members"]:
                    return [found]
                is_member = member.isidentifier() or (not member and summary["gives_members"])
                objects = self.member(found, member or name) if module != file.module else []
                return objects or ([] if is_member and module != file.module else [found])
        is_ours = target.startswith((".", f"{self.name}.")) or (
            file.hooks_imports and self.module(f"{file.module}.{target.partition('.')[0]}")
        )
        return [Opaque(file.at(1))] if name in summary["strings"] and not is_ours else []

    def _global(self, file: LibraryFile, name: str, before: int = _END) -> list[LibraryObject]:
        """What a module's statements bind to a name, up to the one numbered `before`."""
        key = file.path, name, before
        if key not in self._globals:
            self._globals[key] = []  # a cycle of imports finds nothing yet
            found: list[LibraryObject] = []
            bindings = file.bindings.get(name, []) + file.bindings.get("*", [])
            for order, binding in sorted(bindings, reverse=True):
                objects = self._bound(file, binding, name, order) if order < before else []
                found += objects
                if binding.sure and order < before and (known(objects) or binding.kind == "del"):
                    break
            if file.summary and name in file.summary["globals"] and found:
                found.append(Opaque())
            self._globals[key] = known(found) or found[:1]
        return self._globals[key]

    def _bound(
        self, file: LibraryFile, binding: Binding, name: str, order: int
    ) -> list[LibraryObject]:
        kind, target, place = binding.kind, binding.target, file.at(binding.line)
        if kind == "def":
            return [self._definitions.function(file, binding.line)]
        if kind == "class":
            return [self._definitions.cls(file, binding.line)]
        if kind == "star":
            return self._starred(target, name, binding.sure)
        if kind in ("import", "from"):
            return self._imported(file, binding)
        if kind == "del":
            return []
        found = self._dotted(file, target, order) if kind != "value" and target else []
        if kind == "call":
            found = [t._replace(instance=True) for t in found if isinstance(t, Class)]
        if known(found):
            return known(found)
        is_type = kind != "value" and _CLASS_NAME.fullmatch(name) and target != "TypeVar"
        enum = self.native.enum(name) if is_type else None
        return [enum or Opaque(place, target if kind in ("value", "alias") else "")]

    def _imported(self, file: LibraryFile, binding: Binding) -> list[LibraryObject]:
        """An import that fails leaves a name only if it is sure: then the library is broken."""
        module, _, name = binding.target.partition(":")
        top = module.partition(".")[0]
        if top != self.name and not (top.startswith(self.name) and self.module(top)):
            return [Opaque(file.at(binding.line))]
        if module == file.module and (submodule := self.module(f"{module}.{name}")):
            return [submodule]
        owners = self.resolve(module)
        found = [] if isinstance(owners, Missing) else owners
        found = [t for owner in found for t in self.member(owner, name)] if name else found
        return known(found) or ([Opaque(file.at(binding.line))] if binding.sure or found else [])

    def _starred(self, module: str, name: str, sure: bool) -> list[LibraryObject]:
        if module.partition(".")[0] != self.name:
            is_open = sure and name[0] != "_" and module not in ("typing", "math", "enum")
            return [Unknown(f"it may come from `from {module} import *`")] if is_open else []
        file = self.file_of(module)
        exported = file.summary["all"] if file and file.summary else None
        if (name not in exported) if exported is not None else name[0] == "_":
            return []
        return self._in_module(module, name) if self.module(module) else []

    def _dotted(self, file: LibraryFile, name: str, before: int = _END) -> list[LibraryObject]:
        first, *rest = name.split(".")
        objects = self._global(file, first, before)
        if rest and (binary := f"{file.module}.{first}") in self._binaries:
            objects = [Module(binary, None)]
        for part in rest:
            objects = [obj for owner in objects for obj in self.member(owner, part)]
        return objects

    def _as_loaded(self, path: str, found: list[LibraryObject]) -> list[LibraryObject]:
        """The enum that really loaded, under any of its names."""
        places = [t.place for t in found if isinstance(t, Enum | Opaque) and t.place]
        members = self._loaded.enums.get(symbol(path))
        for place in places if self._loaded.enums and members is None else ():
            members = members or self._loaded_enums.get(place)
        if members is None:
            return found
        return [Enum(next(iter(places), None), members)]

    @cached_property
    def _loaded_enums(self) -> dict[Place, dict[str, int]]:
        found = {}
        for name, members in self._loaded.enums.items():
            module, _, last = name.rpartition(".")
            for obj in self._in_module(module, last) if self.module(module) else ():
                if isinstance(obj, Enum | Opaque) and obj.place:
                    found[obj.place] = dict(members)
        return found

    def names(self, owner: LibraryObject, seen: frozenset[str] = frozenset()) -> list[str]:
        """The names in a thing, to suggest one."""
        if not isinstance(owner, Module):
            return [*owner.members] if isinstance(owner, Enum) else getattr(owner, "names", list)()
        file = self.file_of(owner.name)
        if file is None or owner.name in seen:
            return self.native.names() if self.native.builds(owner.name) else []
        stars = (Module(binding.target, None) for _, binding in file.bindings.get("*", []))
        return [*file.bindings, *(n for m in stars for n in self.names(m, seen | {owner.name}))]


def _meanings(target: str, package: str) -> list[str]:
    """The modules that a table in a package may mean by a relative, bare or whole name."""
    if not target.startswith("."):
        return [f"{package}.{target}", target] if target else []
    name = target.lstrip(".")
    above = package.rsplit(".", len(target) - len(name) - 1)[0]
    return [f"{above}.{name}".rstrip(".")]
