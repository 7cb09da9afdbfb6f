"""Pack the caches that a cell's build used on this machine."""

from collections.abc import Callable
from pathlib import Path

from kmatrix.caches import archive, published
from kmatrix.caches.notes import CacheNotes
from kmatrix.caches.published import PackedCaches
from kmatrix.catalog.published import PublishedRepository
from kmatrix.store import file_digest


def pack(
    notes: CacheNotes,
    fingerprint: str,
    remote: PublishedRepository | None,
    folder: Path,
    copy_mount: Callable[[str, Path], None],
) -> PackedCaches | None:
    """Write an archive of each part into `folder`. Return None if there is nothing new to publish.

    `copy_mount` copies the cache mount with an id to a folder.
    """
    notes.adopt_trial(fingerprint)
    used, family = notes.parts_used(fingerprint), published.family_of(notes.cell)
    if not used or (remote and published.has_caches(remote, family, notes.cell.id, fingerprint)):
        return None
    archives = {}
    for part in used:
        path = folder / f"{part}.zip"
        if part == published.BUILD and notes.mount:
            with notes.store.scratch() as files:
                copy_mount(notes.mount, files)
                has_files = archive.pack(files, archive.dates_in(files), path)
        else:
            has_files = archive.pack(notes.store.path(part), notes.last_used(part), path)
        if has_files:
            archives[part] = path
            notes.add_archive(f"sha256:{file_digest(path)}")
    return PackedCaches(family, archives) if archives else None
