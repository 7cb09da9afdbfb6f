"""Track all the cards of a repository, reading again only those whose tags have changed."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from operator import itemgetter

from pydantic import TypeAdapter, ValidationError

from kmatrix.catalog import artifacts, tags
from kmatrix.catalog.catalogue import Catalogue
from kmatrix.catalog.history import HistoryEntry, PublishHistory
from kmatrix.catalog.published import PublishedRepository
from kmatrix.catalog.unreadable import UnreadableCard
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
    unreadable: dict[str, list[UnreadableCard]] = field(default_factory=dict)  # by fingerprint

    @classmethod
    def of(cls, stored: Catalogue) -> "Snapshot":
        """Return what the last publisher saw, or nothing if its history is damaged."""
        try:
            groups = TypeAdapter(dict[str, HistoryGroup]).validate_python(stored.groups)
        except ValidationError:
            return cls()
        cards = tuple(filter(None, map(CellSummary.from_json, stored.cards)))
        # Where another release has read a card differently, its entries would lead us to no card.
        # Those fingerprints are forgotten, so that they are read again from their tags.
        known = {(entry.created, entry.content) for entry in cls(groups).history.entries}
        foreign = {_group_of(card) for card in cards if _identity(card) not in known}
        foreign |= {_group_of(card) for card in stored.unreadable}
        return cls({key: group for key, group in groups.items() if key not in foreign}, cards)

    def refreshed(self, remote: PublishedRepository) -> "Snapshot":
        """Return the repository as it is now."""
        groups = {}
        unreadable = {}
        unchanged = set()
        new_cards = []
        for fingerprint, tags_hash in _hash_tags(remote).items():
            before = self.groups.get(fingerprint)
            if before and before.tags == tags_hash:
                groups[fingerprint] = before
                unreadable[fingerprint] = self.unreadable.get(fingerprint, [])
                unchanged.add(fingerprint)
                continue
            cards = remote.cards(fingerprint)
            new_cards += cards
            unreadable[fingerprint] = remote.unreadable_cards(fingerprint)
            entries = [HistoryEntry.of(card) for card in cards]
            entries += [card.entry for card in unreadable[fingerprint] if card.entry]
            groups[fingerprint] = HistoryGroup(tags_hash, tuple(entries))
        old_cards = [card for card in self.cards if _group_of(card) in unchanged]
        return Snapshot(groups, (*old_cards, *new_cards), unreadable)

    def is_current(self, remote: PublishedRepository) -> bool:
        """Return whether no image, record or card has been published since."""
        return _hash_tags(remote) == {key: group.tags for key, group in self.groups.items()}

    @cached_property
    def history(self) -> PublishHistory:
        """The entries of all fingerprints."""
        return PublishHistory.of(entry for group in self.groups.values() for entry in group.lines)

    @cached_property
    def unreadable_cards(self) -> list[UnreadableCard]:
        """The unreadable cards of all fingerprints, as their own tags store them."""
        return [card for cards in self.unreadable.values() for card in cards]

    def catalogue(
        self, remote: PublishedRepository, entries: Sequence[HistoryEntry], stored: Catalogue
    ) -> Catalogue:
        """Return a catalogue of these entries' cards, and of the unreadable ones in `stored`."""
        dated = [(card.created, card.to_json()) for card in self._cards_of(remote, entries)]
        dated += [(card.created, card.value) for card in self._carried_over(entries, stored)]
        dated.sort(key=itemgetter(0), reverse=True)

        groups = {}
        for fingerprint, group in self.groups.items():
            # Our entries for unreadable cards have no verdict. If we stored them with the hash of
            # the tags, a release that can read those cards would believe them.
            if not self.unreadable.get(fingerprint):
                groups[fingerprint] = asdict(group)
            elif fingerprint in stored.groups:
                groups[fingerprint] = stored.groups[fingerprint]
        return Catalogue([value for _, value in dated], groups)

    def _carried_over(
        self, entries: Sequence[HistoryEntry], stored: Catalogue
    ) -> list[UnreadableCard]:
        """Return the unreadable cards of `stored`, and those among the entries that it lacks.

        It lacks one if it was damaged, or if we overwrote the catalogue of that card's publisher.
        The card is then listed without records, until a release that can read it publishes.
        """
        listed = {card.identity for card in stored.unreadable}
        lost = [
            card
            for card in self.unreadable_cards
            if card.identity not in listed and card.entry in entries
        ]
        return [*stored.unreadable, *lost]

    def _cards_of(
        self, remote: PublishedRepository, entries: Sequence[HistoryEntry]
    ) -> list[CellSummary]:
        """Return the readable cards of these entries, fetching those that the snapshot lacks."""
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


def _group_of(card: CellSummary | UnreadableCard | HistoryEntry) -> str:
    return card.fingerprint or tags.NO_FINGERPRINT


def _identity(card: CellSummary) -> tuple[str, str]:
    """Return the two fields by which a history entry names its card."""
    return card.created, artifacts.content_hash(card)
