"""Handle cards that this release cannot read, such as those of a later format.

Publishers of several releases may share a repository. An older one cannot judge a newer one's card,
so it copies the card into each catalogue that it writes, and leaves the card's tags where they are.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from kmatrix.catalog.history import HistoryEntry
from kmatrix.records.summary import CellSummary
from kmatrix.store import digest


@dataclass(frozen=True)
class UnreadableCard:
    """A card as plain JSON.

    Every format keeps the meaning of `cell`, `aliases`, `fingerprint`, `manifest` and `created`,
    and nothing else is read. A field that is missing or of another type counts as empty.
    """

    value: dict[str, Any]

    @property
    def cell(self) -> str:
        return self._text("cell")

    @property
    def aliases(self) -> tuple[str, ...]:
        listed = self.value.get("aliases")
        if not isinstance(listed, list):
            return ()
        return tuple(alias for alias in listed if isinstance(alias, str))

    @property
    def fingerprint(self) -> str | None:
        return self._text("fingerprint") or None

    @property
    def created(self) -> str:
        """Its date, which is empty unless it is in ISO 8601."""
        try:
            datetime.fromisoformat(self._text("created"))
        except ValueError:
            return ""
        return self._text("created")

    @property
    def identity(self) -> tuple[str, str | None, str]:
        """What is the same under the card's own tag and in the catalogue, which adds records."""
        return self.cell, self.fingerprint, self.created

    @property
    def entry(self) -> HistoryEntry | None:
        """Its place in its cell's history, with no image and no verdict; None if it names none."""
        if not (self.cell and self.created):
            return None
        return HistoryEntry(
            created=self.created,
            content=digest(self.value)[:16],
            cell=self.cell,
            fingerprint=self.fingerprint,
            image=None,
            manifest=None,
            verified=False,
            broken=False,
            aliases=self.aliases,
        )

    def owns(self, tag: str, manifest: str | None) -> bool:
        """Return whether a tag, which points to `manifest`, names this card or its image."""
        return tag in (self.cell, *self.aliases) or manifest == self._text("manifest")

    def _text(self, key: str) -> str:
        text = self.value.get(key)
        return text if isinstance(text, str) else ""


def unreadable_cards(values: Iterable[Any]) -> list[UnreadableCard]:
    """Return those of some JSON objects that are cards of a later release.

    Format 1 is closed, so an unreadable card of that format, or of none, is merely damaged. It is
    left out, or it would keep its cell's tags from ever moving again.
    """
    objects = (value for value in values if isinstance(value, dict))
    later = (value for value in objects if value.get("format", 1) != 1)
    return [UnreadableCard(value) for value in later if not CellSummary.from_json(value)]
