"""Resolve a cell's inputs over the network or in Docker, and write them to the lock."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal

from kmatrix.build import reuse, stack_resolver
from kmatrix.caches.notes import CacheNotes
from kmatrix.caches.reader import CacheReader
from kmatrix.catalog.published import PublishedRepository
from kmatrix.daemon import Daemon, Image
from kmatrix.errors import DeniedError, DownError, InputError, KmatrixError, UnreachableError
from kmatrix.host.log import Activity, ProgressReporter
from kmatrix.images import origin, roots
from kmatrix.images.bases import BaseBuilder
from kmatrix.images.cell import CellBuilder
from kmatrix.images.lookup import find_image
from kmatrix.images.origin import Root
from kmatrix.images.resolved import ResolvedCell
from kmatrix.images.stages import StageRunner
from kmatrix.matrix.cells import Cell, PinnedLibrary
from kmatrix.matrix.lock import Lock, LockKey
from kmatrix.matrix.lock_entries import pip_entry
from kmatrix.matrix.model_id import HubModel
from kmatrix.matrix.source import Entry, Source, without_credentials
from kmatrix.matrix.stack_requirements import stack_sources
from kmatrix.project.project import (
    OfflineResolver,
    Project,
    StackStep,
    is_trial_entry,
    repository_name,
    trial_entry_path,
)
from kmatrix.store import digest, write_atomic

LockMode = Literal[
    "fill",  # add the entries that the lock lacks
    "refuse",  # fail if it lacks one
    "trial",  # add them in memory, and leave the file as it is
    "update",  # resolve every entry again
]


@contextmanager
def lock_file_held(project: Project) -> Iterator[Lock]:
    """Yield the lock as it is on disk now, and keep other runs from writing it meanwhile."""
    with project.store.lock("lock", str(project.lock_path.resolve())):
        yield Lock.read(project.lock_path)


class Resolver(OfflineResolver):
    """Finds out whatever the lock lacks, and adds it as the `LockMode` allows.

    All the cells of a run share one resolver, from any thread, and each entry is resolved once.

    Attributes:
        written: The entries that this resolver has written to the lock's file.
        repository: The name of the repository to reuse, if there is one.
        registry_fault: Why that repository could not be read. Using `remote` sets it.
    """

    _keeps_local_files = True

    def __init__(
        self,
        project: Project,
        progress: ProgressReporter,
        mode: LockMode = "fill",
        *,
        stages: StageRunner | None = None,
        emulate: bool = False,
        repository: str | None = None,
    ) -> None:
        super().__init__(project)
        self.progress = progress
        self.mode = mode
        self.written: list[LockKey] = []
        self.repository = repository_name(repository, project.matrix)
        self.registry_fault: DeniedError | DownError | None = None
        self._store = project.store
        self._lock = project.lock
        self._fetcher = project.fetcher
        self._stages = stages
        self._emulate = emulate
        self._writing = threading.Lock()

    @property
    def stages(self) -> StageRunner:
        """The runner of Docker builds. It connects on first use, as sources need no daemon."""
        return self._stages or self.once("stages", self._connect)

    @property
    def remote(self) -> PublishedRepository | None:
        """The repository to reuse, or None if there is none or it cannot be read."""
        return self.once("remote", self._open_remote)

    def caches(self, cell: Cell) -> CacheReader | None:
        """Return the reader of the cell's published caches, or None if there is no repository."""
        if not self.repository:
            return None
        notes = CacheNotes(self._store, self.repository, cell)
        activity = Activity(cell.id, self.progress)
        return self.once(
            ("caches", cell.id, cell.trial),
            lambda: CacheReader(self.stages, notes, lambda: self.remote, activity),
        )

    def stages_for(self, cell: Cell) -> StageRunner:
        """Return the runner for a cell's builds and checks, which brings in its caches."""
        caches = self.caches(cell)
        return caches.stages if caches else self.stages

    def source(self, name: str, source: Source, *, trial: bool = False) -> Entry:
        """Return a source's exact commit or file. That of a trial never enters the lock."""
        if source.is_local_file:
            return super().source(name, source)

        def resolve() -> Entry:
            self.progress.step(name, f"resolving {source.label}")
            try:
                return self._fetcher.resolve(source)
            finally:
                self.progress.done(name)

        if trial:
            return self.once(("trial", name), resolve)
        return self._locked_or_resolved(LockKey.source(name, source), resolve)

    def _model_entry(self, name: str, model: HubModel) -> Entry:
        """Return the exact commit of a model on the Hugging Face Hub, with its files' hashes."""

        def resolve() -> Entry:
            self.progress.step(name, f"resolving {model}")
            try:
                return self.project.model_fetcher.resolve(model)
            except InputError as error:
                place = ("models", name, "config")
                raise self.project.matrix.document.error(place, error.message, error.hint) from None
            finally:
                self.progress.done(name)

        return self._locked_or_resolved(LockKey.model(name, model), resolve)

    def moved_tag(self, name: str, source: Source) -> str | None:
        """Return a warning if the source's git tag has left the commit that the lock has."""
        key = LockKey.source(name, source)
        entry = self._lock.get(key)
        if not entry or key in self.written:
            return None
        try:
            return self.once(("moved", name), partial(self._fetcher.moved_tag, source, entry))
        except KmatrixError:  # a build uses the locked commit, so it can do without the remote
            return None

    def root(self, cell: Cell) -> Root:
        """Return the identity of the image that the cell's base starts from."""
        is_made_here = cell.base.dockerfile or self.cells_below(cell)
        identify = self._identify_made_root if is_made_here else self._identify_root
        return self.once(("root", cell.base_name), partial(identify, cell))

    def notice_rebuilt_root(self, cell: Cell) -> bool:
        """Return whether a local image that the base starts from has changed since the last build.

        If so, the store learns of it, and offline commands no longer count the cell's old image.
        """

        def look() -> bool:
            known = super(Resolver, self).root(cell)
            if self.cells_below(cell):
                return False  # such a base follows the fingerprints of those cells
            if known.kind == "dockerfile":
                return self.root(cell) != known
            image = (
                self.stages.daemon.image(str(cell.base.image)) if known.kind == "local" else None
            )
            if not image or image.id == known.identity:
                return False
            root = Root("local", image.id)
            origin.remember(self._store, cell.base, self.locked_digest(cell), root)
            return True

        return self.once(("rebuilt", cell.base_name), look)

    def pin_packages(
        self, cell: Cell, library: PinnedLibrary, root: Root, base: tuple[str, ...]
    ) -> tuple[str, ...]:
        """Return the exact packages for a pin's `pip`, resolved inside the finished base."""

        def resolve() -> list[str]:
            builder = self.base_builder(cell, root)
            return builder.resolve(builder.finished(base), library.pin.pip)

        return self._packages(LockKey.pin_pip(cell, library), resolve)

    def stack_entry(self, step: StackStep, key: LockKey, so_far: ResolvedCell) -> Entry:
        """Return the packages of one layer of a stack, after resolving them if they may differ."""
        if is_trial_entry(step, so_far):
            entry = self._meet(self._stack_needs(step, so_far), key, so_far)
            self._store.write_json(*trial_entry_path(so_far), value=entry)
            return entry
        locked = None if self.mode == "update" else self._lock.get(key)
        # A local folder, a branch or a patch can gain a requirement while its spec stays the same.
        if locked and locked.get("contents") == stack_resolver.changing_contents(so_far):
            return locked
        if not locked:
            self._refuse_if_locked(key)
        needs = self._stack_needs(step, so_far)
        # An entry that is still good gets the new `contents`, but not at each edit of a folder.
        is_local = any(source.is_local_file for source in stack_sources(so_far.cell))
        if locked and locked.get("needs") == needs.digest and (is_local or self.mode == "refuse"):
            return locked
        return self._add(key, partial(self._meet, needs, key, so_far), replacing=locked)

    def _meet(self, needs: stack_resolver.LayerNeeds, key: LockKey, so_far: ResolvedCell) -> Entry:
        """Return an entry for these needs. One of the lock or of a trial that met them is kept."""
        earlier = [self._lock.get(key), self._lock.earlier(key)]
        if so_far.libraries:
            earlier.append(self._store.read_json(*trial_entry_path(so_far)))
        same = [each for each in earlier if each and each.get("needs") == needs.digest]
        if same and self.mode != "update":
            entry = {name: value for name, value in same[0].items() if name != "contents"}
        else:
            entry = self.once((needs.digest, digest(key.spec)), needs.resolve)
        contents = stack_resolver.changing_contents(so_far)
        return entry | {"needs": needs.digest} | ({"contents": contents} if contents else {})

    def _stack_needs(self, step: StackStep, so_far: ResolvedCell) -> stack_resolver.LayerNeeds:
        bases = self.base_builder(so_far.cell, so_far.root)
        if step == "engine":
            return stack_resolver.engine_needs(so_far, bases, self._fetcher)
        find = stack_resolver.build_needs if step == "build" else stack_resolver.library_needs
        return find(so_far, bases, self.cell_builder(so_far))

    def cell_builder(self, resolved: ResolvedCell) -> CellBuilder:
        """Return a builder for the cell, after fetching its wheels if they are published."""
        for wheel_key in resolved.wheel_keys:
            self._fetch_wheel(wheel_key)
        bases = self.base_builder(resolved.cell, resolved.root)
        return CellBuilder(resolved, bases, self._fetcher, self._fetch_wheel)

    def _fetch_wheel(self, key: str) -> None:
        if self.remote:
            reuse.fetch_wheel(self.remote, key, self._store)

    def base_builder(self, cell: Cell, root: Root) -> BaseBuilder:
        """Return the builder of the cell's base, or raise if this daemon may not build it."""
        stages = self.stages_for(cell)
        if cell.base.cpu != stages.daemon.cpu and not self._emulate:
            raise UnreachableError(
                f"its base is for {cell.base.cpu}, and this daemon runs on {stages.daemon.cpu}",
                hint="--emulate builds it under QEMU, many times slower",
            )
        activity = Activity(cell.id, self.progress)
        dockerfile = self.user_dockerfile(cell)
        provide_root = partial(roots.provide, stages, cell.base, root, dockerfile, activity)

        def adopt(key: str, tag: str) -> bool:
            remote = self.remote
            return remote is not None and reuse.fetch_base(remote, stages, activity, key, tag)

        return BaseBuilder(
            stages=stages,
            base=cell.base,
            root=root.identity,
            provide_root=provide_root,
            activity=activity,
            once=self.once,
            adopt=adopt,
        )

    def _resolve_base_pip(self, cell: Cell, root: Root) -> tuple[str, ...]:
        """Return the exact packages for a base's `pip`, resolved on top of its apt packages."""

        def resolve() -> list[str]:
            builder = self.base_builder(cell, root)
            return builder.resolve(builder.system(), cell.base.pip)

        return self._packages(LockKey.base_pip(cell.base_name, cell.base), resolve)

    def _connect(self) -> StageRunner:
        return StageRunner(Daemon.connect(), self._store, self.project.packages_only)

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

    def _identify_root(self, cell: Cell) -> Root:
        """Look up the base's image, lock its digest, and note the answer for offline commands."""
        base = cell.base
        locked_digest = self.locked_digest(cell)
        matrix_has_digest = "@" in str(base.image)
        is_updating = self.mode == "update" and not matrix_has_digest
        try:
            root = roots.identify(self.stages, base, None if is_updating else locked_digest)
        except InputError as error:
            matrix = self.project.matrix
            where = matrix.document.where("bases", cell.base_name, "image")
            raise InputError(f"{where}: {error.message}", hint=error.hint) from error
        if root.kind == "registry" and not matrix_has_digest:
            key = LockKey.image(cell.base_name, base)
            entry = self._locked_or_resolved(key, lambda: {"digest": root.identity})
            locked_digest = entry["digest"]
        origin.remember(self._store, base, locked_digest, root)
        return root

    def _identify_made_root(self, cell: Cell) -> Root:
        """Identify a root that comes from a Dockerfile or from another cell, and note it."""
        images = [self._verified_image(lower) for lower in self.cells_below(cell)]
        dockerfile = self.user_dockerfile(cell)
        if dockerfile and roots.learn_triggers(self.stages, dockerfile):
            self.once.forget(("dockerfile", cell.base_name))  # they may copy more of its context
            dockerfile = self.user_dockerfile(cell)
        if dockerfile:
            root = roots.identify_built(self.stages, dockerfile)
        else:
            root = Root("local", images[0].id)
        origin.remember(self._store, cell.base, self._made_from(cell), root)
        return root

    def _verified_image(self, cell: Cell) -> Image:
        """Return the image under a cell's moving tag, which must be the cell's current one."""
        current = find_image(self.stages, self.plan(cell))
        if not current or cell.tag() not in current.tags:
            message = f"its base is the cell {cell.id}, which has no verified image here"
            raise UnreachableError(message, hint=f"run `kmatrix build --pull {cell.id}`")
        return current

    def _packages(self, key: LockKey, resolve: Callable[[], list[str]]) -> tuple[str, ...]:
        """Return an entry's pip packages. The lock gets committed, so it holds no passwords."""

        def resolve_entry() -> Entry:
            return pip_entry(key.spec["pip"], list(map(without_credentials, resolve())))

        return tuple(self._locked_or_resolved(key, resolve_entry)["packages"])

    def _locked_or_resolved(self, key: LockKey, resolve: Callable[[], Entry]) -> Entry:
        """Return the lock's entry, after resolving and adding it if the mode calls for that."""
        entry = self._lock.get(key)
        if entry and self.mode != "update":
            return entry
        # By spec and not by name, so that two names for one thing get the same answer.
        return self._add(key, partial(self.once, (key.section, digest(key.spec)), resolve))

    def _refuse_if_locked(self, key: LockKey) -> None:
        if self.mode == "refuse":
            message = f"{self.project.lock_path} lacks {key}, and --locked forbids adding it"
            raise InputError(message, hint="run `kmatrix lock`")

    def _add(
        self, key: LockKey, resolve: Callable[[], Entry], replacing: Entry | None = None
    ) -> Entry:
        """Resolve an entry and add it to the lock, as far as the mode allows."""
        self._refuse_if_locked(key)
        entry = resolve()
        if self.mode == "trial":
            self._lock.put(key, entry)
            return entry
        return self._write(key, entry, replacing)

    def _write(self, key: LockKey, entry: Entry, replacing: Entry | None) -> Entry:
        """Add an entry to the lock's file and return it, or return one that another run added."""
        with self._writing, lock_file_held(self.project) as on_disk:
            if self.mode != "update" and on_disk.get(key) != replacing:
                entry = on_disk.get(key) or entry
            before = on_disk.text()
            on_disk.put(key, entry)
            self._lock.put(key, entry)
            if on_disk.text() != before:
                write_atomic(self.project.lock_path, on_disk.text())
                self.written.append(key)
        return entry
