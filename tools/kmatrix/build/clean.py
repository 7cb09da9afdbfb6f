"""`kmatrix clean`: remove what was made through this store. Records stay."""

import os
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from kmatrix.daemon import Daemon, Image, build_cache, container
from kmatrix.images.labels import FINGERPRINT
from kmatrix.matrix.cells import REPOSITORY
from kmatrix.store import Store, remove_folder
from kmatrix.verify.result_store import ResultStore

_KEPT = (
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


@dataclass
class Cleaned:
    images: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    store_bytes: int = 0
    build_cache_bytes: int = 0


def clean(store: Store, daemon: Daemon | None, *, keep_verified: bool, dry_run: bool) -> Cleaned:
    cleaned = Cleaned()
    with nullcontext() if dry_run else store.alone():
        # Files first: a daemon on the same full disk needs room even to remove an image.
        for folder in (store.path(name) for name in store.made() if name not in _KEPT):
            if folder.is_symlink():  # the user's doing, and it may hold their files too
                continue
            cleaned.store_bytes += _size(folder)
            if not dry_run:
                _remove_whole(folder)
        if daemon:
            if not dry_run:
                container.sweep(daemon)
            _remove_images(store, daemon, cleaned, keep_verified=keep_verified, dry_run=dry_run)
            cleaned.build_cache_bytes = build_cache.prune(daemon, dry_run=dry_run)
    return cleaned


def _remove_whole(folder: Path) -> None:
    """Each entry loses its name first: were we killed, half a tree would pass for a whole one."""
    if folder.name != "tmp" and folder.is_dir():
        for entry in [each for each in folder.iterdir() if not each.name.startswith(".")]:
            with suppress(OSError):
                entry.rename(folder / f".{os.urandom(6).hex()}")
    remove_folder(folder)


def _remove_images(
    store: Store, daemon: Daemon, cleaned: Cleaned, *, keep_verified: bool, dry_run: bool
) -> None:
    claims = {
        store.read_json("tags", path.name): path for path in store.path("tags").glob("*.json")
    }
    images = {tag: image for tag in claims if tag and (image := daemon.image(tag))}
    verified = [image for tag, image in images.items() if keep_verified and _is_alias(tag, image)]
    for tag, image in sorted(images.items(), key=lambda item: -len(item[1].layers)):
        is_needed = any(each.layers[: len(image.layers)] == image.layers for each in verified)
        if is_needed or not (dry_run or daemon.untag(tag)):
            cleaned.kept.append(tag)
            continue
        cleaned.images.append(tag)
        if not dry_run:
            claims[tag].unlink()
            if _is_cells(tag):
                ResultStore(store).forget_built(image.labels.get(FINGERPRINT, ""))


def _is_cells(tag: str) -> bool:
    return tag.startswith(f"{REPOSITORY}:")


def _is_alias(tag: str, image: Image) -> bool:
    return _is_cells(tag) and not tag.endswith(f"-{image.labels.get(FINGERPRINT)}")


def _size(folder: Path) -> int:
    total = 0
    for path in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        with suppress(FileNotFoundError):  # a dry run may be beside a build
            total += (found := path.lstat()).st_size // max(found.st_nlink, 1)
    return total
