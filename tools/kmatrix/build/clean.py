"""`kmatrix clean`: remove the images and files that were made through a store."""

import os
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from kmatrix.daemon import Daemon, Image, build_cache, container, sharing
from kmatrix.images.labels import FINGERPRINT
from kmatrix.matrix.cells import REPOSITORY
from kmatrix.store import Store, remove_folder
from kmatrix.verify.result_store import ResultStore

# The store's folders that stay: the records, and small notes about images and cells.
_KEPT_FOLDERS = (
    "records",
    "configs",
    "images",
    "labels",
    "locks",
    "meanings",
    "published",
    "roots",
    "tags",
)
# Tags that last for one call to the daemon, unless the run is killed during it.
_PASSING_TAGS = ("kmatrix-fetch:*", "kmatrix-lookup:*")


@dataclass
class CleanResult:
    """What was removed or, in a dry run, would be. `--json` prints these fields."""

    images: list[str] = field(default_factory=list)  # the tags that were removed
    kept: list[str] = field(default_factory=list)  # our tags that stay
    store_bytes: int = 0
    build_cache_bytes: int = 0


def clean(
    store: Store, daemon: Daemon | None, *, keep_verified: bool, dry_run: bool
) -> CleanResult:
    """Clean the store and, if there is a daemon, our containers, images and build cache."""
    result = CleanResult()
    with ExitStack() as held:
        if not dry_run:
            held.enter_context(store.alone())
            if daemon:
                held.enter_context(sharing.alone(daemon))
        # Files first: a daemon on the same full disk needs room even to remove an image.
        for folder in _disposable_folders(store):
            result.store_bytes += _size(folder)
            if not dry_run:
                _remove_safely(folder)
        if daemon:
            if not dry_run:
                container.sweep(daemon)
                for tag in (tag for pattern in _PASSING_TAGS for tag in daemon.tags(pattern)):
                    daemon.untag(tag)
            _remove_images(store, daemon, result, keep_verified=keep_verified, dry_run=dry_run)
            result.build_cache_bytes = build_cache.prune(daemon, dry_run=dry_run)
    return result


def _disposable_folders(store: Store) -> list[Path]:
    """Return the folders to remove. A link is the user's doing, and may lead to their own files."""
    folders = [store.path(name) for name in store.made() if name not in _KEPT_FOLDERS]
    return [folder for folder in folders if not folder.is_symlink()]


def _remove_safely(folder: Path) -> None:
    """Remove a folder of the store, after renaming each of its entries.

    Otherwise, if this process is killed, a half-removed source tree would pass for a whole one.
    """
    if folder.name != "tmp" and folder.is_dir():  # nothing in tmp is ever looked up by name
        entries = [entry for entry in folder.iterdir() if not entry.name.startswith(".")]
        for entry in entries:
            with suppress(OSError):
                entry.rename(folder / f".{os.urandom(6).hex()}")
    remove_folder(folder)


def _remove_images(
    store: Store, daemon: Daemon, result: CleanResult, *, keep_verified: bool, dry_run: bool
) -> None:
    """Remove the tags that `StageRunner.track_tag` noted, and add each to `result`."""
    notes: dict[str, Path] = {}
    images: dict[str, Image] = {}
    for path in store.path("tags").glob("*.json"):
        tag = store.read_json("tags", path.name)
        image = daemon.image(tag) if tag else None
        if image:
            notes[tag] = path
            images[tag] = image
    verified = [image for tag, image in images.items() if _is_verified_tag(tag, image)]
    # The most layers first, so that an image goes before the one that it is built on.
    for tag in sorted(images, key=lambda tag: len(images[tag].layers), reverse=True):
        image = images[tag]
        if keep_verified and any(_is_or_builds_on(kept, image) for kept in verified):
            result.kept.append(tag)
        elif dry_run:
            result.images.append(tag)
        elif daemon.untag(tag):
            result.images.append(tag)
            notes[tag].unlink()
            if _is_cell_tag(tag):
                ResultStore(store).forget_built(image.labels.get(FINGERPRINT, ""))
        else:  # Docker refused, as it does while a container uses the image
            result.kept.append(tag)


def _is_or_builds_on(image: Image, base: Image) -> bool:
    return image.layers[: len(base.layers)] == base.layers


def _is_cell_tag(tag: str) -> bool:
    return tag.startswith(f"{REPOSITORY}:")


def _is_verified_tag(tag: str, image: Image) -> bool:
    """Return whether this is `kmatrix:CELL`, which only an image that passed gets."""
    return _is_cell_tag(tag) and not tag.endswith(f"-{image.labels.get(FINGERPRINT)}")


def _size(folder: Path) -> int:
    """Return the bytes in a folder. A file's size is shared among its hard links."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # a build may be running beside a dry run
                stat = Path(parent, name).lstat()
                total += stat.st_size // max(stat.st_nlink, 1)
    return total
