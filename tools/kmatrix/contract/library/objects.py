"""What a name in a library can turn out to be."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from kmatrix.contract.library.signature import Signature
from kmatrix.contract.model import Place


class Module(NamedTuple):
    name: str
    place: Place | None


class Function(NamedTuple):
    """The signature is read on demand, and is None if it cannot be known."""

    place: Place
    signature: Callable[[], Signature | None]


class Class(NamedTuple):
    """A class, an instance of one, or a submodule made in C++."""

    place: Place
    member: Callable[[str, bool], "list[LibraryObject]"]  # by name, and whether on an instance
    names: Callable[[], list[str]]
    signature: Callable[[], Signature | None]
    instance: bool = False


class Enum(NamedTuple):
    place: Place | None
    members: Mapping[str, int | None]
    complete: bool = True  # it has no attributes but its members and those of every enum


class Opaque(NamedTuple):
    """Something that is there, of which nothing more is known but perhaps its literal."""

    place: Place | None = None
    literal: str = ""


class Unknown(NamedTuple):
    """There may or may not be something, and this is why that cannot be told."""

    reason: str


LibraryObject = Module | Function | Class | Enum | Opaque | Unknown


class Missing(NamedTuple):
    """Where a path ends. `step` counts its names, and is -1 if the module itself is absent."""

    step: int
    owner: str  # the longest part that is there
    name: str
    objects: list[LibraryObject]  # what the owner is


def place_of(objects: list[LibraryObject]) -> Place | None:
    return next((t.place for t in objects if not isinstance(t, Unknown) and t.place), None)


def known(objects: list[LibraryObject]) -> list[LibraryObject]:
    return [obj for obj in objects if not isinstance(obj, Unknown)]
