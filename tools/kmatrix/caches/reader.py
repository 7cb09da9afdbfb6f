"""Fetch a cell's published caches when its build first needs them, and note what it uses."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from kmatrix.caches import archive, fetching, published
from kmatrix.caches.notes import CacheNotes
from kmatrix.catalog.published import PublishedRepository
from kmatrix.errors import KmatrixError, UnreachableError
from kmatrix.host.log import Activity
from kmatrix.images import cache_mount
from kmatrix.images.stages import CacheMount, StageRunner
from kmatrix.once import Once
from kmatrix.store import Store


class CacheReader:
    """Serves one cell in one run. It never writes to the repository, and never fails a build.

    Attributes:
        stages: The runner to build and check the cell with, so that it gets the caches.
        warnings: Why a published cache could not be used.
    """

    def __init__(
        self,
        stages: StageRunner,
        notes: CacheNotes,
        open_remote: Callable[[], PublishedRepository | None],
        activity: Activity,
    ) -> None:
        self.warnings: list[str] = []
        self._plain = stages
        self._notes = notes
        self._open_remote = open_remote  # not called yet, since `lock` may need no registry
        self._is_down = False
        self._activity = activity
        self._once = Once()
        self._used: dict[str, set[str]] = {}
        store = _WatchedStore(stages.store.root, stages.store, self._use_entry)
        mount = notes.mount
        self.stages = replace(
            stages,
            store=store,
            cache_mount=CacheMount(mount, partial(self._use_mount, mount)) if mount else None,
        )

    def note_use(self, fingerprint: str) -> None:
        """Store the names of the entries that were used so far, for `publish` to find."""
        used = dict(self._used)
        with suppress(OSError):  # a full disk must not hide the cell's own result
            if used:
                now = time.time()
                dated = {part: dict.fromkeys(names, now) for part, names in used.items()}
                self._notes.add_use(fingerprint, dated)

    def _use_entry(self, folder: str, name: str) -> None:
        self._used.setdefault(folder, set()).add(name)
        self._once(folder, partial(self._fetch, folder, partial(self._move_to_store, folder)))

    def _use_mount(self, mount: str, parent: str) -> None:
        fill = partial(cache_mount.fill, self._plain, mount, parent, activity=self._activity)
        self._used.setdefault(published.BUILD, set())
        self._once(published.BUILD, partial(self._fetch, published.BUILD, fill))

    def _move_to_store(self, folder: str, files: Path) -> None:
        self._notes.add_entries(folder, archive.dates_in(files))
        fetching.move_missing(files, self._plain.store.folder(folder))

    def _fetch(self, part: str, install: Callable[[Path], None]) -> None:
        """Download, unpack and install one part of each of the caches that the cell may read."""
        remote = None if self._is_down else self._open_remote()
        if not remote:
            return
        try:
            caches = self._once("caches", partial(published.to_read, remote, self._notes.cell))
            for blob in filter(None, (published.parts_of(each).get(part) for each in caches)):
                if not self._notes.has_archive(blob.digest):
                    with fetching.unpacked(remote, blob, self._plain.store) as files:
                        install(files)
                    self._notes.add_archive(blob.digest)
        except (KmatrixError, OSError) as error:
            if isinstance(error, UnreachableError):  # each further part would wait as long
                self._is_down = True
            cause = str(error).partition("\n")[0]
            self.warnings.append(f"the published cache {part!r} was not used: {cause}")


@dataclass(frozen=True)
class _WatchedStore(Store):
    """The same store as `plain`, which calls `on_use` before it gives out a shared entry."""

    plain: Store
    on_use: Callable[[str, str], None] = field(compare=False)

    def shared(self, folder: str, *parts: str) -> Path:
        self.on_use(folder, "/".join(parts))
        return super().shared(folder, *parts)

    def _join(self) -> None:
        self.plain._join()  # a lock for each of a thousand cells would use up the open files
