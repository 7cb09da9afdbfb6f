"""Update what is derived from the records: the referrers, the catalogue, and last the tags.

A registry has no compare-and-swap, so two publishers may overwrite each other here. Each goes on
until a round changes nothing. Whoever wrote last has then seen all that the other had added.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from kmatrix.catalog import tags
from kmatrix.catalog.catalogue import Catalogue
from kmatrix.catalog.history import PublishHistory, TagTarget
from kmatrix.catalog.published import PublishedRepository
from kmatrix.catalog.snapshot import Snapshot
from kmatrix.catalog.unreadable import UnreadableCard
from kmatrix.errors import MachineError
from kmatrix.matrix import aliases
from kmatrix.registry import Manifest
from kmatrix.registry.manifest import OCI_INDEX

_ROUNDS = 50


def reconcile(
    remote: PublishedRepository,
    snapshot: Snapshot,
    *,
    cells: Collection[str],
    fingerprints: Collection[str],
    allow_less_verified: bool,
) -> list[TagTarget]:
    """Repeat the update until nothing changes, and return where the tags of `cells` point.

    Only the tags of `cells` move, and only the images of `fingerprints` get new referrers.
    """
    for _ in range(_ROUNDS):
        snapshot = snapshot.refreshed(remote)
        history = snapshot.history
        manifests = {
            entry.fingerprint: entry.manifest for entry in history.entries if entry.manifest
        }
        changed = False
        for fingerprint in fingerprints:
            if fingerprint in manifests:
                changed |= _update_referrers(remote, fingerprint, manifests[fingerprint])

        positions = _tag_positions(remote, history, manifests.keys())
        targets = [
            history.target(tag, manifest, allow_less_verified=allow_less_verified)
            for tag, manifest in positions.items()
            if history.moving_tags[tag] in cells
        ]
        # Fetched in each round, since a later release may have listed new cards meanwhile.
        stored = Catalogue.fetch(remote.repo)
        unreadable = [*stored.unreadable, *snapshot.unreadable_cards]
        targets = [_unless_owned(target, positions[target.tag], unreadable) for target in targets]
        if history.entries:
            tagged = positions | {target.tag: target.manifest for target in targets}
            catalogue = snapshot.catalogue(remote, history.catalogue_entries(tagged), stored)
            changed |= remote.put(catalogue.to_artifact(), tags.CATALOGUE)

        moves = [target for target in targets if target.manifest != positions[target.tag]]
        if not moves and not changed:
            return targets
        # A tag may be on an image that was published after the snapshot, and must not move back.
        if moves and snapshot.is_current(remote):
            for target in moves:
                remote.put(remote.repo.manifest(str(target.manifest)), target.tag)
    message = f"another publisher keeps changing {remote.repo.at(tags.CATALOGUE)}"
    raise MachineError(message, hint="every record is stored; publish again")


def _unless_owned(
    target: TagTarget, now: str | None, unreadable: Sequence[UnreadableCard]
) -> TagTarget:
    """Return the target, or the tag's present manifest if an unreadable card owns the tag."""
    if target.manifest == now or not any(card.owns(target.tag, now) for card in unreadable):
        return target
    note = f"{target.tag} stays, as it belongs to a card that we cannot read; upgrade kmatrix"
    return replace(target, manifest=now, note=note)


def _tag_positions(
    remote: PublishedRepository, history: PublishHistory, fingerprints: Collection[str | None]
) -> dict[str, str | None]:
    """Return the manifest that each moving tag points to now, or None if it does not exist."""
    positions = {}
    for tag in sorted(history.moving_tags):
        # A cell's name may look like another cell's CELL-FINGERPRINT, which never moves.
        if aliases.may_move(tag) and tag.rpartition("-")[2] not in fingerprints:
            descriptor = remote.repo.head(tag) if tag in remote.tags else None
            positions[tag] = descriptor.digest if descriptor else None
    return positions


def _update_referrers(remote: PublishedRepository, fingerprint: str, manifest: str) -> bool:
    """Add our artifacts to an image's referrers index, and return whether it changed.

    `oras discover` reads that index. What others have listed in it is kept.
    """
    tag = tags.referrers(manifest)
    index = remote.repo.find(tag)
    if index and not index.is_index:  # GitLab answers for this tag with the image itself
        return False
    listed = index.children if index else ()
    known = {entry.digest for entry in listed}
    new = [entry for entry in remote.referrers(fingerprint, manifest) if entry.digest not in known]
    if not new:
        return False
    entries = [entry.to_json() for entry in (*listed, *new)]
    value = {"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": entries}
    return remote.put(Manifest.from_json(value), tag)
