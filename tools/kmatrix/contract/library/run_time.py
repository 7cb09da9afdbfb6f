"""Look up the names that a module provides at run time, as through `__getattr__` or a table."""

import re
from collections.abc import Callable

from kmatrix.contract.layout import package_of
from kmatrix.contract.library.definers import Definers
from kmatrix.contract.library.files import LibraryFile
from kmatrix.contract.library.modules import ModuleTable
from kmatrix.contract.library.objects import (
    LibraryObject,
    Opaque,
    Unknown,
)


class RunTimeNames:
    """Follows what `dynamic` found in a file. `member` looks up an attribute of any object."""

    def __init__(
        self,
        library: str,
        modules: ModuleTable,
        definers: Definers,
        member: Callable[[LibraryObject, str], list[LibraryObject]],
    ) -> None:
        self._library = library
        self._modules = modules
        self._definers = definers
        self._member = member

    def find(self, file: LibraryFile, name: str) -> list[LibraryObject]:
        """Return what a name may be that no top-level statement of a module binds."""
        summary = file.summary
        if summary is None:
            return [Unknown(f"{file.path} cannot be parsed")]
        if name in summary["globals"] or (name.startswith("__") and name != "__version__"):
            return [Opaque()]
        if summary["replaces_itself"]:
            # Such an object hands out what the library defines, at times with a suffix added.
            stem = re.sub(r"(?<=.)(_[a-z\d]+|[A-Z][a-z]+)$", "", name)
            is_defined = self._definers.binding(name) or self._definers.defining(stem)
            is_possible = (
                is_defined or name in summary["strings"] or not file.path.endswith("__init__.py")
            )
            return [Unknown(f"{file.module} imports its names lazily")] if is_possible else []
        if not summary["has_getattr"] and not summary["makes_names"]:
            return []
        if name in summary["strings"]:
            return self.follow_redirect(file, name)
        if summary["only_listed"]:
            return []
        return [Unknown(f"{file.module} makes names at run time")]

    def follow_redirect(self, file: LibraryFile, name: str) -> list[LibraryObject]:
        """Return what a module's table of lazy names leads to: a module, or a member of one."""
        summary = file.summary
        assert summary
        target, *renamed = summary["redirects"].get(name, [""])
        target, _, after_colon = target.partition(":")
        member = renamed[0] if renamed else after_colon
        for candidate in _absolute_names(target, package_of(file.path)):
            module = self._modules.find(candidate)
            if module is None:
                continue
            means_module = not member and summary["makes_modules"] and not summary["gives_members"]
            if means_module or candidate == file.module:
                return [module]
            means_member = member.isidentifier() or (not member and summary["gives_members"])
            return self._member(module, member or name) or ([] if means_member else [module])
        # The target is not a module of the library. If it was meant to be one, the name is broken.
        is_own = target.startswith((".", f"{self._library}.")) or (
            file.hooks_imports and self._modules.find(f"{file.module}.{target.partition('.')[0]}")
        )
        return [Opaque(file.at(1))] if name in summary["strings"] and not is_own else []


def _absolute_names(target: str, package: str) -> list[str]:
    """Return the modules that a relative, bare or full name in a package's table may mean."""
    if not target.startswith("."):
        return [f"{package}.{target}", target] if target else []
    name = target.lstrip(".")
    dots = len(target) - len(name)
    base = package.rsplit(".", dots - 1)[0]
    return [f"{base}.{name}".rstrip(".")]
