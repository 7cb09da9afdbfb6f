"""Text that remembers where each of its characters was written, through every variable."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from kmatrix.pins.known import gpus

_MOST_VALUES = 64
UNKNOWN = "\0"


class Span(NamedTuple):
    """Files are read as Latin-1, so these count bytes."""

    file: str
    start: int
    end: int


class Arm(NamedTuple):
    """One way through an `if` or a `case`."""

    choice: Span | None
    number: int
    gpus: frozenset[str] = frozenset()

    @classmethod
    def under(cls, choice: "LocatedText", number: int, condition: str) -> "Arm":
        negated = re.search(r"!|\bNOT\b|-ne\b", condition)
        return cls(choice.span, number, frozenset() if negated else gpus(condition))


def can_meet(arms: frozenset[Arm]) -> bool:
    """Whether one run can take them all."""
    return len({arm.choice for arm in arms}) == len(arms)


@dataclass(frozen=True)
class LocatedText:
    value: str
    pieces: tuple[Span, ...]  # end to end, they are as long as the value; ours have no file
    arms: frozenset[Arm] = frozenset()  # it has this value only on these
    names: frozenset[str] = frozenset()  # the variables that it came through
    gpus: frozenset[str] = frozenset()  # those that it was defined for

    @classmethod
    def of(cls, value: str, file: str = "") -> "LocatedText":
        return cls(value, (Span(file, 0, len(value)),) if value else ())

    @classmethod
    def unknown(cls, what: str) -> "LocatedText":
        """Equal only to itself, so that two paths built on one unknown folder still match."""
        return cls.of(UNKNOWN + re.sub(r"\W", "_", what) + UNKNOWN)

    @property
    def is_known(self) -> bool:
        return UNKNOWN not in self.value

    @property
    def span(self) -> Span | None:
        """The longest piece that stands in a file."""
        written = (piece for piece in self.pieces if piece.file)
        return max(written, key=lambda piece: piece.end - piece.start, default=None)

    def around(self, span: Span) -> tuple[str, str]:
        """What comes before and after one of its pieces."""
        start = sum(each.end - each.start for each in self.pieces[: self.pieces.index(span)])
        return self.value[:start], self.value[start + span.end - span.start :]

    def cut(self, start: int, end: int | None = None) -> "LocatedText":
        end = len(self.value) if end is None else end
        kept, position = [], 0
        for piece in self.pieces:
            low, high = max(start - position, 0), min(end - position, piece.end - piece.start)
            if low < high:
                kept.append(Span(piece.file, piece.start + low, piece.start + high))
            position += piece.end - piece.start
        return LocatedText(self.value[start:end], tuple(kept), self.arms, self.names, self.gpus)

    def group(self, match: re.Match[str], name: str | int) -> "LocatedText":
        return self.cut(*match.span(name))

    def blanked(self, pattern: str) -> "LocatedText":
        """With spaces for what matches, so that the rest keeps its place."""
        return replace(self, value=re.sub(pattern, lambda m: " " * len(m[0]), self.value))

    def assigned(self, name: str, arms: Iterable[Arm], scope: frozenset[str]) -> "LocatedText":
        arms = self.arms.union(arms)
        scope = gpus(name) or scope.union(*(arm.gpus for arm in arms))
        return LocatedText(self.value, self.pieces, arms, self.names | {name}, self.gpus or scope)

    def goes_with(self, other: "LocatedText") -> bool:
        return not (self.arms and other.arms) or can_meet(self.arms | other.arms)

    def __add__(self, other: "LocatedText") -> "LocatedText":
        pieces = self.pieces + other.pieces
        if self.pieces and other.pieces:
            last, first = self.pieces[-1], other.pieces[0]
            if last.file and (last.file, last.end) == (first.file, first.start):
                joined = Span(last.file, last.start, first.end)
                pieces = (*self.pieces[:-1], joined, *other.pieces[1:])
        arms, names = self.arms | other.arms, self.names | other.names
        return LocatedText(self.value + other.value, pieces, arms, names, self.gpus | other.gpus)


EMPTY = LocatedText.of("")
Values = Sequence[LocatedText]  # all that something may be


def distinct(values: Iterable[LocatedText]) -> list[LocatedText]:
    return list(islice(dict.fromkeys(values), _MOST_VALUES))


def joined(left: Values, right: Values) -> list[LocatedText]:
    return distinct(a + b for a in left for b in right if a.goes_with(b))


class Variables:
    """Every value that each variable may have at one point of a file."""

    def __init__(self, values: dict[str, Values] | None = None) -> None:
        self.values = dict(values or {})
        self.arms: tuple[Arm, ...] = ()
        self.gpus: frozenset[str] = frozenset()  # those of a Dockerfile's stage

    @property
    def scope(self) -> frozenset[str]:
        return self.gpus.union(*(arm.gpus for arm in self.arms))

    def get(self, name: str) -> Values:
        here = replace(EMPTY, arms=frozenset(self.arms))
        values = [each for each in self.values.get(name, ()) if each.goes_with(here)]
        return values or [LocatedText.unknown(name)]

    def set(self, name: str, values: Values) -> None:
        """An earlier value survives if there is a way around this assignment."""
        arms = set(self.arms)
        kept = [each for each in self.values.get(name, ()) if not arms <= each.arms]
        new = [each.assigned(name, self.arms, self.gpus) for each in values]
        self.values[name] = distinct(kept + new)
