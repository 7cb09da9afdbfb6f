"""Bring what is derived into line with the records: referrers, the catalogue, and last the tags.

A registry has no compare-and-swap, so two publishers may overwrite each other here. Each goes on
until a round changes nothing. Whoever wrote last has then seen all that the other had added.
"""

from collections.abc import Collection, Iterator

from kmatrix.errors import MachineError
from kmatrix.pipeline.publishing import catalogue, tags
from kmatrix.pipeline.publishing.catalogue import Survey
from kmatrix.pipeline.publishing.history import Place
from kmatrix.pipeline.publishing.sender import Sender
from kmatrix.registry import Manifest
from kmatrix.registry.manifest import OCI_INDEX

_ROUNDS = 50


def settle(
    sender: Sender,
    survey: Survey,
    cells: Collection[str],
    fingerprints: Collection[str],
    *,
    allow_less: bool,
) -> list[Place]:
    """Only these cells' tags move. Returns where they are."""
    shelf = sender.shelf
    for _ in range(_ROUNDS):
        survey = survey.renewed(shelf)
        history = survey.history
        images = {e.fingerprint: e.manifest for e in history.lines if e.manifest}
        changed = [_refer(sender, key, str(images[key])) for key in fingerprints if key in images]
        now = dict(_positions(sender, history.moving, images.keys()))
        places = [
            history.place(tag, manifest, allow_less=allow_less)
            for tag, manifest in now.items()
            if history.moving[tag] in cells
        ]
        kept = history.kept(now | {place.tag: place.manifest for place in places})
        listed = catalogue.artifact(survey.cards(shelf, kept), survey.groups)
        changed.append(bool(history.lines) and sender.put(listed, tags.CATALOGUE))
        moves = [place for place in places if place.manifest != now[place.tag]]
        # A tag may be on an image that was published after the survey.
        if moves and survey.is_current(shelf):
            for place in moves:
                sender.put(shelf.repo.manifest(str(place.manifest)), place.tag)
        if not (moves or any(changed)):
            return places
    message = f"another publisher keeps changing {shelf.repo.at(tags.CATALOGUE)}"
    raise MachineError(message, hint="every record is stored; publish again")


def _positions(
    sender: Sender, moving: Collection[str], fingerprints: Collection[str | None]
) -> Iterator[tuple[str, str | None]]:
    for tag in sorted(moving):
        # A cell's name may look like another's tag that never moves.
        if tags.may_move(tag) and tag.rpartition("-")[2] not in fingerprints:
            there = sender.shelf.repo.head(tag) if tag in sender.shelf.tags else None
            yield tag, there.digest if there else None


def _refer(sender: Sender, fingerprint: str, image: str) -> bool:
    """So that `oras discover` finds our artifacts. What others listed there is kept."""
    tag = tags.referrers(image)
    index = sender.shelf.repo.find(tag)
    if index and not index.is_index:  # GitLab answers for this tag with the image itself
        return False
    listed = list(index.children) if index else []
    known = {each.digest for each in listed}
    if not (
        new := [e for e in sender.shelf.referrers(fingerprint, image) if e.digest not in known]
    ):
        return False
    entries = [each.to_json() for each in (*listed, *new)]
    value = {"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": entries}
    return sender.put(Manifest.from_json(value), tag)
