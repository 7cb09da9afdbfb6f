"""Find out what the lock lacks, and write it there."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Literal

from kmatrix.build import reuse
from kmatrix.catalog.published import PublishedRepository
from kmatrix.daemon import Daemon
from kmatrix.errors import DeniedError, DownError, InputError, UnreachableError
from kmatrix.host.log import Activity, ProgressReporter
from kmatrix.images import origin, roots
from kmatrix.images.bases import BaseBuilder
from kmatrix.images.origin import Root
from kmatrix.images.stages import StageRunner
from kmatrix.matrix.cells import Cell, PinnedLibrary
from kmatrix.matrix.lock import Lock, LockKey
from kmatrix.matrix.source import Entry, Source, without_credentials
from kmatrix.project.project import OfflineResolver, Project, repository_name
from kmatrix.store import digest, write_atomic

# What to do with the lock: add what it lacks, refuse to, add in memory only, or resolve anew.
Mode = Literal["fill", "refuse", "trial", "update"]


class Resolver(OfflineResolver):
    def __init__(
        self,
        project: Project,
        watcher: ProgressReporter,
        mode: Mode = "fill",
        *,
        stages: StageRunner | None = None,
        emulate: bool = False,
        repository: str | None = None,
    ) -> None:
        super().__init__(project)
        self.watcher, self.mode, self.emulate = watcher, mode, emulate
        self.written: list[LockKey] = []
        self.repository = repository_name(repository, project.matrix)
        self.registry_fault: DeniedError | DownError | None = None
        self._stages = stages
        self._guard = threading.Lock()

    @property
    def stages(self) -> StageRunner:
        """Connects late: sources can be locked with no daemon."""
        project = self.project
        return self._stages or self.once(
            "shop", lambda: StageRunner(Daemon.connect(), project.store, project.packages_only)
        )

    @property
    def remote(self) -> PublishedRepository | None:
        """None if there is no repository to reuse, or it cannot be read: see `registry_fault`."""
        return self.once("shelf", self._open_remote)

    def _open_remote(self) -> PublishedRepository | None:
        if not self.repository or self.project.packages_only:
            return None
        remote = PublishedRepository.open(self.repository)
        try:
            remote.refresh_tags()
        except (DeniedError, DownError) as error:
            self.registry_fault = error
            return None
        return remote

    def source(self, name: str, source: Source, *, trial: bool = False) -> Entry:
        if source.is_local_file:
            return super().source(name, source)

        def resolve() -> Entry:
            self.watcher.step(name, f"resolving {source.label}")
            try:
                return self.project.fetcher.resolve(source)
            finally:
                self.watcher.done(name)

        lock_key = LockKey.source(name, source)
        return self.once(("trial", name), resolve) if trial else self._answer(lock_key, resolve)

    def moved_tag(self, name: str, source: Source) -> str | None:
        lock_key = LockKey.source(name, source)
        entry = self.project.lock.get(lock_key)
        if not entry or lock_key in self.written:
            return None
        return self.once(("moved", name), partial(self.project.fetcher.moved_tag, source, entry))

    def root(self, cell: Cell) -> Root:
        if cell.base.dockerfile:
            return super().root(cell)
        return self.once(("root", cell.base_name), partial(self._identify, cell))

    def _identify(self, cell: Cell) -> Root:
        base, lock_key = cell.base, LockKey.image(cell.base_name, cell.base)
        locked, stated = self.locked_digest(cell), "@" in str(base.image)
        try:
            anew = self.mode == "update" and not stated
            root = roots.identify(self.stages, base, None if anew else locked)
        except InputError as error:
            where = self.project.matrix.document.where("bases", cell.base_name, "image")
            raise InputError(f"{where}: {error.message}", hint=error.hint) from error
        if root.kind == "registry" and not stated:
            locked = self._answer(lock_key, lambda: {"digest": root.identity})["digest"]
        origin.remember(self.project.store, base, locked, root)
        return root

    def bases(self, cell: Cell, root: Root) -> BaseBuilder:
        stages, activity = self.stages, Activity(cell.id, self.watcher)
        if cell.base.cpu != stages.daemon.cpu and not self.emulate:
            message = (
                f"its base is for {cell.base.cpu}, and this daemon runs on {stages.daemon.cpu}"
            )
            raise UnreachableError(
                message, hint="--emulate builds it under QEMU, many times slower"
            )
        provide = partial(
            roots.provide, stages, cell.base, root, self.user_dockerfile(cell), activity
        )

        def adopt(key: str, tag: str) -> bool:
            return bool(self.remote and reuse.take_base(self.remote, stages, activity, key, tag))

        return BaseBuilder(stages, cell.base, root.identity, provide, activity, self.once, adopt)

    def _resolve_base_pip(self, cell: Cell, root: Root) -> tuple[str, ...]:
        def resolve() -> list[str]:
            bases = self.bases(cell, root)
            return bases.resolve(bases.system(), cell.base.pip)

        return self._packages(LockKey.base_pip(cell.base_name, cell.base), resolve)

    def pin_packages(
        self, cell: Cell, library: PinnedLibrary, root: Root, base: tuple[str, ...]
    ) -> tuple[str, ...]:
        def resolve() -> list[str]:
            bases = self.bases(cell, root)
            return bases.resolve(bases.finished(base), library.pin.pip)

        return self._packages(LockKey.pin_pip(cell, library), resolve)

    def _packages(self, lock_key: LockKey, resolve: Callable[[], list[str]]) -> tuple[str, ...]:
        entry = self._answer(
            lock_key, lambda: {"packages": list(map(without_credentials, resolve()))}
        )
        return tuple(entry["packages"])

    def _answer(self, lock_key: LockKey, resolve: Callable[[], Entry]) -> Entry:
        entry = self.project.lock.get(lock_key)
        if entry and self.mode != "update":
            return entry
        if self.mode == "refuse":
            message = f"{self.project.lock_path} lacks {lock_key}, and --locked forbids adding it"
            raise InputError(message, hint="run `kmatrix lock`")
        return self._write(lock_key, self.once((lock_key.section, digest(lock_key.spec)), resolve))

    def _write(self, lock_key: LockKey, entry: Entry) -> Entry:
        """Into the file as it is now, since another run may have added to it."""
        project = self.project
        if self.mode == "trial":
            project.lock.put(lock_key, entry)
            return entry
        with self._guard, project.store.lock("lock", str(project.lock_path.resolve())):
            on_disk = Lock.read(project.lock_path)
            if self.mode != "update":
                entry = on_disk.get(lock_key) or entry
            before = on_disk.text()
            for lock in (on_disk, project.lock):
                lock.put(lock_key, entry)
            if on_disk.text() != before:
                write_atomic(project.lock_path, on_disk.text())
                self.written.append(lock_key)
        return entry
