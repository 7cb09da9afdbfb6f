"""Read and write the catalogue: one artifact that lists the cards that matter today.

It has two files. catalogue.json has the cards, for every reader. history.json spares a publisher
from reading every old record again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from kmatrix.catalog import artifacts, tags
from kmatrix.catalog.unreadable import UnreadableCard, unreadable_cards
from kmatrix.errors import AbsentError, InputError, MachineError
from kmatrix.records.summary import CellSummary
from kmatrix.registry import Artifact, Manifest, Repository

FORMAT = 1
_CARDS_LAYER, _HISTORY_LAYER = 0, 1


@dataclass(frozen=True)
class Catalogue:
    """Both files of a catalogue, as plain JSON."""

    cards: Sequence[Any] = ()
    groups: Mapping[str, Any] = field(default_factory=dict)  # the history, by fingerprint

    @classmethod
    def fetch(cls, repo: Repository) -> "Catalogue":
        """Return a repository's catalogue. What is absent or damaged is empty."""
        manifest = repo.find(tags.CATALOGUE)
        if not manifest:
            return cls()
        cards = _read_file(repo, manifest, _CARDS_LAYER).get("cards")
        groups = _read_file(repo, manifest, _HISTORY_LAYER).get("groups")
        return cls(
            cards=cards if isinstance(cards, list) else (),
            groups=groups if isinstance(groups, dict) else {},
        )

    @cached_property
    def unreadable(self) -> list[UnreadableCard]:
        """The listed cards that this release cannot read."""
        return unreadable_cards(self.cards)

    def to_artifact(self) -> Artifact:
        """Return the artifact to store under the catalogue's tag."""
        layers = [
            artifacts.json_layer({"format": FORMAT, "cards": self.cards}, "catalogue.json"),
            artifacts.json_layer({"format": FORMAT, "groups": self.groups}, "history.json"),
        ]
        return Artifact(artifacts.CATALOGUE, layers)


def read(repo: Repository) -> list[CellSummary] | None:
    """Return the listed cards that this release can read, or None if there is no catalogue.

    This takes two requests, however much the repository holds.
    """
    manifest = repo.find(tags.CATALOGUE)
    if not manifest:
        return None
    listed = _read_file(repo, manifest, _CARDS_LAYER).get("cards")
    if not isinstance(listed, list):
        hint = "`kmatrix publish --rebuild-catalogue` makes it again from the records"
        raise MachineError(f"{repo.at(tags.CATALOGUE)} is not a catalogue", hint=hint)
    cards = map(CellSummary.from_json, listed)
    return [replace(card, repository=repo.name) for card in cards if card]


def published(repository: str) -> list[CellSummary]:
    """Return the listed cards of a repository. Raise AbsentError if it has no catalogue."""
    repo = Repository.open(repository)
    cards = read(repo)
    if cards is None:
        hint = "check the name; `kmatrix publish` writes one"
        raise AbsentError(f"{repo.name} has no catalogue: nothing is published there", hint=hint)
    return cards


def _read_file(repo: Repository, manifest: Manifest, layer: int) -> dict[str, Any]:
    """Return one file of a catalogue, which is empty if it is missing or damaged.

    Raise InputError for another format, which must be neither read nor overwritten.
    """
    is_catalogue = manifest.artifact_type.startswith("application/vnd.kmatrix.catalogue.")
    if not is_catalogue or len(manifest.layers) <= layer:
        return {}
    value = artifacts.parse_json(repo.blob(manifest.layers[layer]))
    if not isinstance(value, dict) or not isinstance(value.get("format"), int):
        return {}
    if value["format"] != FORMAT:
        message = f"{repo.at(tags.CATALOGUE)} has format {value['format']}, and we read {FORMAT}"
        raise InputError(message, hint="upgrade kmatrix")
    return value
