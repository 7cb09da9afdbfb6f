"""Cards laid out as grids: for each library, pin x base and pin x engine."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from kmatrix.console.text import counted
from kmatrix.records import Status
from kmatrix.records.summary import CellSummary
from kmatrix.report.grid.engines import Column, Match, Trial, trials

BEST_FIRST: tuple[Status, ...] = ("gpu-verified", "cpu-verified", "failed", "skipped", "unbuilt")


def commit(card: CellSummary) -> str:
    return card.labels.get("org.opencontainers.image.revision", "")


def revision(card: CellSummary) -> str:
    """What the pin points at, in short: a release, a commit, or a ref with its commit."""
    if "@" not in card.source or card.source.endswith(".whl"):
        return card.source.rstrip("/").rpartition("/")[2]
    ref = card.source.rpartition("@")[2]
    if re.fullmatch(r"[0-9a-f]{7,64}", ref):
        return ref[:9]
    return f"{ref} {commit(card)[:9]}".strip()


@dataclass(frozen=True)
class Row:
    pin: str
    cards: dict[str, CellSummary]  # by base

    @cached_property
    def revision(self) -> str:
        """Empty where its cells differ, as they do while a bump is half published."""
        cards = self.cards.values()
        differ = len({c.source for c in cards}) > 1 or len({commit(c) for c in cards} - {""}) > 1
        return "" if differ else max(map(revision, cards), key=len)

    @cached_property
    def matches(self) -> dict[Column, Match]:
        tried: dict[Column, list[Trial]] = {}
        for trial in (each for card in self.cards.values() for each in trials(card)):
            tried.setdefault(trial.column, []).append(trial)
        return {column: Match.of(each) for column, each in tried.items()}


@dataclass(frozen=True)
class LibraryGrid:
    library: str
    cards: Sequence[CellSummary]

    @cached_property
    def rows(self) -> dict[str, Row]:
        rows: dict[str, Row] = {}
        for card in self.cards:
            rows.setdefault(card.pin, Row(card.pin, {})).cards[card.base] = card
        return rows

    @cached_property
    def bases(self) -> dict[str, CellSummary]:
        """Each with the card that knows most about it."""
        found: dict[str, CellSummary] = {}
        for card in self.cards:
            if card.base not in found or (card.versions and not found[card.base].versions):
                found[card.base] = card
        return found

    @cached_property
    def engines(self) -> list[Column]:
        seen = dict.fromkeys(column for row in self.rows.values() for column in row.matches)
        return sorted(seen, key=lambda column: column.held)


@dataclass(frozen=True)
class Grid:
    cards: Sequence[CellSummary]  # one for each cell
    earlier: Sequence[CellSummary] = ()  # published images whose cell has moved on

    @classmethod
    def of(cls, cards: Iterable[CellSummary]) -> "Grid":
        every = list(cards)
        return cls([c for c in every if not c.superseded], [c for c in every if c.superseded])

    @cached_property
    def grids(self) -> dict[str, LibraryGrid]:
        libraries = dict.fromkeys(card.library for card in self.cards)
        return {
            n: LibraryGrid(n, [card for card in self.cards if card.library == n]) for n in libraries
        }

    @property
    def counts(self) -> dict[Status, int]:
        found = Counter(card.status for card in self.cards)
        return {status: found[status] for status in BEST_FIRST}

    @property
    def summary(self) -> str:
        parts = [f"{number:,} {status}" for status, number in self.counts.items() if number]
        return f"{counted(len(self.cards), 'cell')}: {', '.join(parts) or 'none'}"

    @property
    def repositories(self) -> list[str]:
        return sorted({card.repository for card in self.cards if card.repository})

    @property
    def newest(self) -> str:
        return max((record.created for card in self.cards for record in card.records), default="")

    def siblings(self, card: CellSummary) -> list[CellSummary]:
        """The other cells of its pin."""
        grid = self.grids.get(card.library)
        row = grid.rows.get(card.pin) if grid else None
        return [each for each in row.cards.values() if each is not card] if row else []
