"""Describe what a name in a library can turn out to be.

A lookup returns a list of these objects, since a name may be defined differently in each branch.
An empty list means that the name does not exist.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from kmatrix.contract.library.signature import Signature
from kmatrix.contract.model import Place


class Module(NamedTuple):
    """A module, a package, or a namespace of `torch.ops`."""

    name: str
    place: Place | None


class Function(NamedTuple):
    """A function or a method. Its signature is read on demand, and is None if it is unknown."""

    place: Place
    signature: Callable[[], Signature | None]


class Class(NamedTuple):
    """A class, an instance of one, or a submodule that is made in C++."""

    place: Place
    member: Callable[[str, bool], "list[LibraryObject]"]  # by name, and whether on an instance
    names: Callable[[], list[str]]
    signature: Callable[[], Signature | None]  # of its constructor
    instance: bool = False


class Enum(NamedTuple):
    """An enum, with the number of each member, or None where that cannot be read."""

    place: Place | None
    members: Mapping[str, int | None]
    complete: bool = True  # it has no attributes but its members and those of every enum


class Opaque(NamedTuple):
    """Something that exists, and of which nothing more is known except perhaps its source."""

    place: Place | None = None
    literal: str = ""  # the constant or dotted name that it was assigned


class Unknown(NamedTuple):
    """A name that may or may not exist, with the reason why that cannot be told."""

    reason: str


LibraryObject = Module | Function | Class | Enum | Opaque | Unknown


class Missing(NamedTuple):
    """The point at which a path stops existing."""

    step: int  # the index of the absent name after the colon, or -1 if a module is absent
    owner: str  # the longest part of the path that exists
    name: str  # what the owner lacks
    objects: list[LibraryObject]  # what the owner is


def place_of(objects: list[LibraryObject]) -> Place | None:
    """Return the first known place among some objects."""
    return next((obj.place for obj in objects if not isinstance(obj, Unknown) and obj.place), None)


def known(objects: list[LibraryObject]) -> list[LibraryObject]:
    """Return the objects that certainly exist."""
    return [obj for obj in objects if not isinstance(obj, Unknown)]
