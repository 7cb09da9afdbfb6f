"""Find and write the artifacts that hold caches. Each cell has one, with an archive per part."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kmatrix.catalog import tags
from kmatrix.catalog.published import PublishedRepository
from kmatrix.matrix.cells import Cell
from kmatrix.registry import Artifact, Descriptor, Layer, Manifest
from kmatrix.registry.manifest import EMPTY, TITLE
from kmatrix.store import SHARED_FOLDERS, digest

BUILD = "build"  # the part with the build's cache mount. The others are folders of the store.
PARTS = (BUILD, *SHARED_FOLDERS)

_TYPE = "application/vnd.kmatrix.cache.v1"
_FINGERPRINT = "kmatrix.fingerprint"
_CREATED = "org.opencontainers.image.created"
_MOST_RELATIVES = 16  # whose dates are compared


@dataclass(frozen=True)
class PackedCaches:
    """One cell's caches as files, ready to be published or exported."""

    family: str
    archives: Mapping[str, Path]  # by part


def family_of(cell: Cell) -> str:
    """Return a key for the cells that differ from this one only in versions, models and devices."""
    engine = cell.stack.recipe.name if cell.stack else None
    libraries = sorted(library.recipe.name for library in cell.libraries)
    return digest([cell.base_name, engine, libraries])[:12]


def to_read(remote: PublishedRepository, cell: Cell) -> list[Manifest]:
    """Return the caches for a cell: its own or else its newest relative's, and its stack's."""
    family = family_of(cell)
    own = _find(remote, tags.cache(family, cell.id))
    if not own:
        names = sorted(tag for tag in remote.tags if tags.cache_family(tag) == family)
        relatives = filter(None, (_find(remote, tag) for tag in names[:_MOST_RELATIVES]))
        own = max(relatives, key=lambda each: each.annotations.get(_CREATED, ""), default=None)
    below = _find(remote, tags.cache(family, cell.warm.stack_id)) if cell.warm else None
    return [manifest for manifest in (own, below) if manifest]


def of_image(remote: PublishedRepository, fingerprint: str) -> Manifest | None:
    """Return the caches of a cell that was published with this fingerprint, if there are any."""
    for card in remote.cards(fingerprint):
        for tag in sorted(remote.tags):
            if tag == tags.cache(tags.cache_family(tag), card.cell):
                return _find(remote, tag)
    return None


def parts_of(manifest: Manifest) -> dict[str, Descriptor]:
    """Return a cache's archives by part."""
    return {each.annotations.get(TITLE, "").removesuffix(".zip"): each for each in manifest.layers}


def has_caches(remote: PublishedRepository, family: str, cell: str, fingerprint: str) -> bool:
    """Return whether a cell's published caches are from a build of this fingerprint."""
    manifest = _find(remote, tags.cache(family, cell))
    return bool(manifest and manifest.annotations.get(_FINGERPRINT) == fingerprint)


def put(
    remote: PublishedRepository, packed: PackedCaches, cell: str, fingerprint: str, created: str
) -> None:
    """Replace a cell's caches. A part that this build did not use stays as it was.

    The tag moves in one step, after the uploads. So of two publishers at once the last one wins,
    and a reader gets the whole of one or of the other.
    """
    repo, tag = remote.repo, tags.cache(packed.family, cell)
    earlier = _find(remote, tag)
    blobs = {
        part: blob
        for part, blob in (parts_of(earlier) if earlier else {}).items()
        if part in PARTS and part not in packed.archives and repo.has_blob(blob.digest)
    }
    for part, path in packed.archives.items():
        blobs[part] = Layer(path, "application/zip", f"{part}.zip").descriptor
        repo.put_blob(path, "application/zip")
    repo.put_blob(EMPTY.content, EMPTY.media_type)
    empty = Artifact(_TYPE, [], annotations={_FINGERPRINT: fingerprint, _CREATED: created})
    layers = [blobs[part].to_json() for part in sorted(blobs)]
    remote.put(Manifest.from_json(empty.manifest.content | {"layers": layers}), tag)


def _find(remote: PublishedRepository, tag: str) -> Manifest | None:
    """Return the cache under a tag. One of another format counts as absent."""
    manifest = remote.repo.find(tag) if tag in remote.tags else None
    return manifest if manifest and manifest.artifact_type == _TYPE else None
