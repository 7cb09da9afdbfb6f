"""Download a published archive, and add its entries to the store."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kmatrix.caches import archive, published
from kmatrix.catalog.published import PublishedRepository
from kmatrix.errors import MachineError
from kmatrix.registry import Descriptor
from kmatrix.sources.folder import walk
from kmatrix.store import Store


@contextmanager
def unpacked(remote: PublishedRepository, blob: Descriptor, store: Store) -> Iterator[Path]:
    """Yield a scratch folder with an archive's files, once all of them have passed the checks."""
    if blob.size > archive.MAX_PACKED_BYTES:
        raise MachineError(f"it is too large: {blob.size} bytes")
    with store.scratch() as scratch:
        remote.repo.download(blob, scratch / "packed")
        (scratch / "files").mkdir()
        archive.unpack(scratch / "packed", scratch / "files")
        yield scratch / "files"


def move_missing(files: Path, folder: Path) -> None:
    """Move unpacked files into a folder of the store, except those that it has."""
    for name in list(walk(files)):
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (files / name).rename(folder / name)


def fetch_kernels(remote: PublishedRepository, fingerprint: str, store: Store) -> None:
    """Add the kernels of the published cell that has had an image with this fingerprint."""
    manifest = published.of_image(remote, fingerprint)
    blob = published.parts_of(manifest).get("kernels") if manifest else None
    if blob:
        with unpacked(remote, blob, store) as files:
            move_missing(files, store.folder("kernels"))
