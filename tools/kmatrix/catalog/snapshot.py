"""Track all the cards of a repository, reading again only those whose tags have changed."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

from pydantic import TypeAdapter, ValidationError

from kmatrix.catalog import artifacts, tags
from kmatrix.catalog.catalogue import Catalogue
from kmatrix.catalog.history import HistoryEntry, PublishHistory
from kmatrix.catalog.published import PublishedRepository
from kmatrix.records.summary import CellSummary
from kmatrix.store import digest


@dataclass(frozen=True)
class HistoryGroup:
    """The history of one fingerprint. The names of its fields are in history.json."""

    tags: str  # a hash of the tags that the entries were read from
    lines: tuple[HistoryEntry, ...]


@dataclass(frozen=True)
class Snapshot:
    """A repository's history at one moment, with the cards that have been fetched so far."""

    groups: dict[str, HistoryGroup] = field(default_factory=dict)  # by fingerprint
    cards: tuple[CellSummary, ...] = ()

    @classmethod
    def of(cls, stored: Catalogue) -> "Snapshot":
        """Return what the last publisher saw, or nothing if its history is damaged."""
        try:
            groups = TypeAdapter(dict[str, HistoryGroup]).validate_python(stored.groups)
        except ValidationError:
            return cls()
        return cls(groups, tuple(filter(None, map(CellSummary.from_json, stored.cards))))

    def refreshed(self, remote: PublishedRepository) -> "Snapshot":
        """Return the repository as it is now."""
        groups = {}
        unchanged = set()
        new_cards = []
        for fingerprint, tags_hash in _hash_tags(remote).items():
            before = self.groups.get(fingerprint)
            if before and before.tags == tags_hash:
                groups[fingerprint] = before
                unchanged.add(fingerprint)
                continue
            cards = remote.cards(fingerprint)
            new_cards += cards
            groups[fingerprint] = HistoryGroup(tags_hash, tuple(map(HistoryEntry.of, cards)))
        old_cards = [card for card in self.cards if _group_of(card) in unchanged]
        return Snapshot(groups, (*old_cards, *new_cards))

    def is_current(self, remote: PublishedRepository) -> bool:
        """Return whether no image, record or card has been published since."""
        return _hash_tags(remote) == {key: group.tags for key, group in self.groups.items()}

    @cached_property
    def history(self) -> PublishHistory:
        """The entries of all fingerprints."""
        return PublishHistory.of(entry for group in self.groups.values() for entry in group.lines)

    def catalogue(self, remote: PublishedRepository, entries: Sequence[HistoryEntry]) -> Catalogue:
        """Return a catalogue that lists the cards of these entries."""
        return Catalogue(
            cards=[card.to_json() for card in self._cards_of(remote, entries)],
            groups={fingerprint: asdict(group) for fingerprint, group in self.groups.items()},
        )

    def _cards_of(
        self, remote: PublishedRepository, entries: Sequence[HistoryEntry]
    ) -> list[CellSummary]:
        """Return the cards of these entries, fetching those that the snapshot lacks."""
        known = {_identity(card): card for card in self.cards}
        found = []
        for entry in entries:
            identity = (entry.created, entry.content)
            if identity not in known:
                known |= {_identity(card): card for card in remote.cards(_group_of(entry))}
            if identity in known:
                superseded = entry != self.history.current[entry.cell]
                found.append(replace(known[identity], superseded=superseded))
        return found


def _hash_tags(remote: PublishedRepository) -> dict[str, str]:
    """List the repository's tags, and return a hash of each fingerprint's."""
    grouped = tags.by_fingerprint(remote.refresh_tags())
    return {fingerprint: digest(names)[:16] for fingerprint, names in grouped.items()}


def _group_of(card: CellSummary | HistoryEntry) -> str:
    return card.fingerprint or tags.NO_FINGERPRINT


def _identity(card: CellSummary) -> tuple[str, str]:
    """Return the two fields by which a history entry names its card."""
    return card.created, artifacts.content_hash(card)
