"""Bring what is derived into line with the records: referrers, the catalogue, and last the tags.

A registry has no compare-and-swap, so two publishers may overwrite each other here. Each goes on
until a round changes nothing. Whoever wrote last has then seen all that the other had added.
"""

from collections.abc import Collection, Iterator

from kmatrix.catalog import catalogue, tags
from kmatrix.catalog.catalogue import Snapshot
from kmatrix.catalog.history import TagTarget
from kmatrix.errors import MachineError
from kmatrix.matrix import aliases
from kmatrix.publish.uploader import Uploader
from kmatrix.registry import Manifest
from kmatrix.registry.manifest import OCI_INDEX

_ROUNDS = 50


def reconcile(
    uploader: Uploader,
    survey: Snapshot,
    cells: Collection[str],
    fingerprints: Collection[str],
    *,
    allow_less: bool,
) -> list[TagTarget]:
    """Only these cells' tags move. Returns where they are."""
    remote = uploader.remote
    for _ in range(_ROUNDS):
        survey = survey.renewed(remote)
        history = survey.history
        images = {e.fingerprint: e.manifest for e in history.lines if e.manifest}
        changed = [_refer(uploader, key, str(images[key])) for key in fingerprints if key in images]
        now = dict(_positions(uploader, history.moving, images.keys()))
        places = [
            history.place(tag, manifest, allow_less=allow_less)
            for tag, manifest in now.items()
            if history.moving[tag] in cells
        ]
        kept = history.kept(now | {place.tag: place.manifest for place in places})
        listed = catalogue.artifact(survey.cards(remote, kept), survey.groups)
        changed.append(bool(history.lines) and uploader.put(listed, tags.CATALOGUE))
        moves = [place for place in places if place.manifest != now[place.tag]]
        # A tag may be on an image that was published after the survey.
        if moves and survey.is_current(remote):
            for place in moves:
                uploader.put(remote.repo.manifest(str(place.manifest)), place.tag)
        if not (moves or any(changed)):
            return places
    message = f"another publisher keeps changing {remote.repo.at(tags.CATALOGUE)}"
    raise MachineError(message, hint="every record is stored; publish again")


def _positions(
    uploader: Uploader, moving: Collection[str], fingerprints: Collection[str | None]
) -> Iterator[tuple[str, str | None]]:
    for tag in sorted(moving):
        # A cell's name may look like another's tag that never moves.
        if aliases.may_move(tag) and tag.rpartition("-")[2] not in fingerprints:
            there = uploader.remote.repo.head(tag) if tag in uploader.remote.tags else None
            yield tag, there.digest if there else None


def _refer(uploader: Uploader, fingerprint: str, image: str) -> bool:
    """So that `oras discover` finds our artifacts. What others listed there is kept."""
    tag = tags.referrers(image)
    index = uploader.remote.repo.find(tag)
    if index and not index.is_index:  # GitLab answers for this tag with the image itself
        return False
    listed = list(index.children) if index else []
    known = {each.digest for each in listed}
    if not (
        new := [e for e in uploader.remote.referrers(fingerprint, image) if e.digest not in known]
    ):
        return False
    entries = [each.to_json() for each in (*listed, *new)]
    value = {"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": entries}
    return uploader.put(Manifest.from_json(value), tag)
