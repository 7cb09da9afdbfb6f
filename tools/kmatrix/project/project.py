"""One matrix with its lock and the store, and what they already know of a cell."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from kmatrix.errors import InputError, KmatrixError, UnreachableError
from kmatrix.images import origin
from kmatrix.images.origin import Root
from kmatrix.images.resolved import ResolvedCell, ResolvedLibrary
from kmatrix.matrix.cells import Cell, Matrix, PinnedLibrary
from kmatrix.matrix.lock import Lock, LockKey
from kmatrix.matrix.selection import default_globs
from kmatrix.matrix.source import Entry, Source
from kmatrix.once import Once
from kmatrix.sources import Fetcher, Tree, source_key
from kmatrix.sources.fetcher import resolve_local
from kmatrix.store import Store
from kmatrix.verify.requests import EngineSource

if TYPE_CHECKING:
    from kmatrix.images.user_dockerfile import UserDockerfile


class NotLocked(UnreachableError):
    """Finding this out needs the network or the daemon."""


@dataclass(frozen=True)
class Project:
    matrix: Matrix
    lock: Lock
    store: Store
    packages_only: bool = False

    @classmethod
    def open(cls, path: Path, store: Store, *, packages_only: bool = False) -> "Project":
        return cls(Matrix.read(path), Lock.read(Lock.beside(path)), store, packages_only)

    @property
    def lock_path(self) -> Path:
        return Lock.beside(self.matrix.path)

    @property
    def fetcher(self) -> Fetcher:
        return Fetcher(self.store, self.packages_only)

    def mistakes(self) -> Iterator[InputError]:
        """Those in keys that only some commands use, and that therefore stop only those."""
        checks: list[Callable[[Matrix], object]] = [default_globs]
        if self.matrix.file.aliases:
            from kmatrix.matrix.aliases import check_aliases

            checks.append(check_aliases)
        for check in checks:
            try:
                check(self.matrix)
            except InputError as error:
                yield error


def repository_name(flag: str | None, matrix: Matrix | None) -> str | None:
    """An empty flag means none. GitHub's names may have capitals, and a registry's may not."""
    if flag is not None:
        return flag or None
    named = os.environ.get("KMATRIX_REPOSITORY", "").lower()
    return named or (matrix.file.repository if matrix else None)


class OfflineResolver:
    """Plans cells from the lock, the store and local files alone. `Resolver` finds out the rest."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.once = Once()

    def plan(self, cell: Cell) -> ResolvedCell:
        root = self.root(cell)
        entries = [self.source(p.source_name, p.source, trial=p.trial) for p in cell.libraries]
        base = self.base_packages(cell, root)
        libraries = []
        for library, entry in zip(cell.libraries, entries, strict=True):
            packages = self.pin_packages(cell, library, root, base) if library.pin.pip else ()
            libraries.append(ResolvedLibrary(library, entry, packages))
        return ResolvedCell(cell, root, base, tuple(libraries))

    def engines(self, cell: Cell) -> list[EngineSource]:
        found = []
        for name, source in self.project.matrix.engines.items():
            fetch: Callable[[], Tree]
            try:
                entry = self.source(f"engines/{name}", source)
            except KmatrixError as error:
                if cell.serves(name) and not isinstance(error, UnreachableError):
                    raise
                key, fetch = None, partial(_fail, error)
            else:
                key, fetch = (
                    source_key(source, entry),
                    partial(self.project.fetcher.tree, source, entry),
                )
            found.append(EngineSource(name, cell.serves(name), key, fetch))
        return found

    def entry(self, lock_key: LockKey) -> Entry:
        if entry := self.project.lock.get(lock_key):
            return entry
        raise NotLocked(f"{self.project.lock_path} lacks {lock_key}")

    def source(self, name: str, source: Source, *, trial: bool = False) -> Entry:
        if source.is_local_file:
            return self.once(source.address + source.sha256, partial(resolve_local, source))
        return self.entry(LockKey.source(name, source))

    def stage(self, cell: Cell) -> "UserDockerfile | None":
        if not cell.base.dockerfile:
            return None
        from kmatrix.images.user_dockerfile import UserDockerfile

        matrix = self.project.matrix
        where = matrix.document.where("bases", cell.base_name, "dockerfile")
        return self.once(
            ("stage", cell.base_name), partial(UserDockerfile.read, cell.base, matrix.folder, where)
        )

    def locked_digest(self, cell: Cell) -> str | None:
        stated = str(cell.base.image).partition("@")[2]
        return stated or (
            self.project.lock.get(LockKey.image(cell.base_name, cell.base)) or {}
        ).get("digest")

    def root(self, cell: Cell) -> Root:
        if stage := self.stage(cell):
            return Root("dockerfile", stage.key)
        if root := origin.recall(self.project.store, cell.base, self.locked_digest(cell)):
            return root
        raise NotLocked(
            f"{self.project.lock_path} lacks {LockKey.image(cell.base_name, cell.base)}"
        )

    def base_packages(self, cell: Cell, root: Root) -> tuple[str, ...]:
        """Return the packages that the base's `pip` resolves to, or none if it has no `pip`."""
        return self._resolve_base_pip(cell, root) if cell.base.pip else ()

    def _resolve_base_pip(self, cell: Cell, root: Root) -> tuple[str, ...]:
        return tuple(self.entry(LockKey.base_pip(cell.base_name, cell.base))["packages"])

    def pin_packages(
        self, cell: Cell, library: PinnedLibrary, root: Root, base: tuple[str, ...]
    ) -> tuple[str, ...]:
        return tuple(self.entry(LockKey.pin_pip(cell, library))["packages"])


def _fail(error: KmatrixError) -> Tree:
    raise error
