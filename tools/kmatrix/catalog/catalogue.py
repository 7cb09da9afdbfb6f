"""The catalogue: the cards that matter today, under one tag. It is made from the other tags.

Its second file, the history, spares a publisher from reading every old record again.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter, ValidationError

from kmatrix.catalog import artifacts, tags
from kmatrix.catalog.history import HistoryEntry, PublishHistory
from kmatrix.catalog.published import PublishedRepository
from kmatrix.errors import AbsentError, InputError, MachineError
from kmatrix.records.summary import CellSummary
from kmatrix.registry import Artifact, Manifest, Repository
from kmatrix.store import digest

FORMAT = 1


@dataclass(frozen=True)
class Group:
    """The cards of one fingerprint."""

    tags: str  # a hash of the tags that they were read from
    lines: tuple[HistoryEntry, ...]


def read(repo: Repository) -> list[CellSummary] | None:
    """Two requests, however much the repository holds. None if it has no catalogue."""
    if not (manifest := repo.find(tags.CATALOGUE)):
        return None
    cards = _cards(repo, manifest)
    if cards is None:
        hint = "`kmatrix publish --rebuild-catalogue` makes it again from the records"
        raise MachineError(f"{repo.at(tags.CATALOGUE)} is not a catalogue", hint=hint)
    return [replace(card, repository=repo.name) for card in cards]


def published(repository: str) -> list[CellSummary]:
    """The catalogue: each cell's newest card, and the superseded ones that it keeps."""
    repo = Repository.open(repository)
    if (found := read(repo)) is None:
        hint = "check the name; `kmatrix publish` writes one"
        raise AbsentError(f"{repo.name} has no catalogue: nothing is published there", hint=hint)
    return found


def artifact(cards: Iterable[CellSummary], groups: Mapping[str, Group]) -> Artifact:
    listed = {"format": FORMAT, "cards": [card.to_json() for card in cards]}
    history = {"format": FORMAT, "groups": {key: asdict(each) for key, each in groups.items()}}
    files = {"catalogue.json": listed, "history.json": history}
    layers = [artifacts.json_layer(value, title) for title, value in files.items()]
    return Artifact(artifacts.CATALOGUE, layers)


def _file(repo: Repository, manifest: Manifest, number: int, key: str) -> Any:
    is_ours = manifest.artifact_type.startswith("application/vnd.kmatrix.catalogue.")
    if not is_ours or len(manifest.layers) <= number:
        return None
    value = artifacts.decoded(repo.blob(manifest.layers[number]))
    if not isinstance(value, dict) or not isinstance(value.get("format"), int):
        return None
    if value["format"] != FORMAT:
        message = f"{repo.at(tags.CATALOGUE)} has format {value['format']}, and we read {FORMAT}"
        raise InputError(message, hint="upgrade kmatrix")
    return value.get(key)


def _cards(repo: Repository, manifest: Manifest) -> list[CellSummary] | None:
    listed = _file(repo, manifest, 0, "cards")
    return (
        list(filter(None, map(CellSummary.from_json, listed))) if isinstance(listed, list) else None
    )


@dataclass(frozen=True)
class Snapshot:
    """The repository's cards at one moment."""

    groups: dict[str, Group] = field(default_factory=dict)
    at_hand: tuple[CellSummary, ...] = ()

    @classmethod
    def stored(cls, repo: Repository) -> "Snapshot":
        """What the last publisher saw; nothing, if the catalogue is absent or damaged."""
        if not (manifest := repo.find(tags.CATALOGUE)):
            return cls()
        cards = _cards(repo, manifest) or ()
        try:
            groups = TypeAdapter(dict[str, Group]).validate_python(
                _file(repo, manifest, 1, "groups")
            )
        except ValidationError:
            return cls()
        return cls(groups, tuple(cards))

    def renewed(self, remote: PublishedRepository) -> "Snapshot":
        """Only a fingerprint whose tags have changed is read again."""
        remote.refresh_tags()
        groups, fresh, same = {}, [], set()
        for fingerprint, listed in tags.by_fingerprint(remote.tags).items():
            seen, before = _hashed(listed), self.groups.get(fingerprint)
            if before and before.tags == seen:
                groups[fingerprint] = before
                same.add(fingerprint)
            else:
                fresh += (cards := remote.cards(fingerprint))
                groups[fingerprint] = Group(seen, tuple(map(HistoryEntry.of, cards)))
        old = (card for card in self.at_hand if (card.fingerprint or tags.NO_FINGERPRINT) in same)
        return Snapshot(groups, (*old, *fresh))

    def is_current(self, remote: PublishedRepository) -> bool:
        now = {
            key: _hashed(listed)
            for key, listed in tags.by_fingerprint(remote.refresh_tags()).items()
        }
        return now == {key: group.tags for key, group in self.groups.items()}

    @cached_property
    def history(self) -> PublishHistory:
        return PublishHistory.of(line for group in self.groups.values() for line in group.lines)

    def cards(
        self, remote: PublishedRepository, lines: Sequence[HistoryEntry]
    ) -> list[CellSummary]:
        known = {_key(card): card for card in self.at_hand}
        found = []
        for line in lines:
            key = (line.created, line.content)
            if key not in known:
                known |= {_key(c): c for c in remote.cards(line.fingerprint or tags.NO_FINGERPRINT)}
            if card := known.get(key):
                found.append(replace(card, superseded=line != self.history.current[line.cell]))
        return found


def _hashed(listed: Sequence[str]) -> str:
    return digest(listed)[:16]


def _key(card: CellSummary) -> tuple[str, str]:
    return card.created, artifacts.content(card)
