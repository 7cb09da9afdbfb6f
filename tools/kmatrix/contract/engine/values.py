"""What an expression may be: a few alternatives, each with the condition under which it is."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from kmatrix.contract.conditions import Condition, any_of, both, either
from kmatrix.contract.model import Place
from kmatrix.contract.outline import Unit
from kmatrix.contract.uses import exists

# Stands for the part of a string that is known only at run time.
GAP = "\0"
_MAX_ALTERNATIVES = 64


class Ref(NamedTuple):
    """Something in the library. `flags` are the plain names tested on the way to its import."""

    path: str
    flags: frozenset[str] = frozenset()
    shared: bool = False


class String(NamedTuple):
    """A string. `site` is the call that handed it to a helper, where its use is reported."""

    text: str
    site: Place | None = None


class Named(NamedTuple):
    """Something outside the library that is known only by its dotted name."""

    name: str


class Defined(NamedTuple):
    """A module, class or function of the engine, or an instance of such a class."""

    unit: Unit
    instance: bool = False


@dataclass(frozen=True, slots=True)
class Parameters:
    """The signature or the schema of a library function, or any view of its parameters."""

    path: str


@dataclass(frozen=True, slots=True)
class DirListing:
    """The `dir()` of something in the library."""

    path: str


@dataclass(frozen=True, slots=True)
class Items:
    """A tuple, list, set or dict, told from others by where it was made. It may be changed.

    The keys of a sequence are its indexes. An entry's condition says when it is present.
    """

    kind: str
    origin: tuple[int, int]
    entries: dict[str | int, "Entry"] = field(compare=False)
    unknown: set[str] = field(compare=False, default_factory=set)  # why entries may be lacking

    def values(self) -> list["Value"]:
        return [entry.value for entry in self.entries.values()]


class Entry(NamedTuple):
    value: "Value"
    when: Condition = True
    name: str = ""  # of the variable that it came from
    branch: object = None  # the branch of a statement that added it


class Arguments(NamedTuple):
    positional: list[Entry]
    keywords: dict[str, Entry]
    more_positional: bool = False
    more_keywords: bool = False
    forwarded: bool = False  # they hold the `*args` or `**kwargs` of the function around them
    written: tuple[str, ...] = ()  # keywords that stand in the call itself

    def values(self) -> list["Value"]:
        return [entry.value for entry in (*self.positional, *self.keywords.values())]

    def get(self, index: int, keyword: str = "") -> "Value":
        if index < len(self.positional):
            return self.positional[index].value
        return self.keywords[keyword].value if keyword in self.keywords else UNKNOWN


@dataclass(frozen=True, slots=True)
class Partial:
    ref: Ref
    origin: tuple[int, int]
    arguments: Arguments = field(compare=False)


@dataclass(frozen=True, slots=True)
class Closure:
    """A lambda or a nested function, with what it returns."""

    origin: tuple[int, int]
    result: "Value" = field(compare=False)


# One of the classes above, `True`, `False`, `None`, or `...` for anything else. The named tuples
# differ in length or in their fields' types, so no two kinds compare equal.
Atom: TypeAlias = object
Value: TypeAlias = dict[Atom, Condition]

UNKNOWN: Value = {...: True}
NONE: Value = {None: True}


def union(values: Iterable[Value]) -> Value:
    result: Value = {}
    for value in values:
        for atom, cond in value.items():
            if atom in result:
                result[atom] = either(result[atom], cond)
            elif len(result) < _MAX_ALTERNATIVES or type(atom) is Ref:
                result[atom] = cond
            else:
                result[...] = True
    return UNKNOWN if result == UNKNOWN else result


def gate(value: Value, cond: Condition) -> Value:
    """The value, only under `cond`. A `Ref` stays even if it never applies, to be listed."""
    if cond is True:
        return value
    gated = ((atom, both(own, cond)) for atom, own in value.items())
    return {atom: own for atom, own in gated if own is not False or type(atom) is Ref}


def boolean(true: Condition, false: Condition) -> Value:
    if true is True and false is True:
        return UNKNOWN
    return {atom: cond for atom, cond in ((True, true), (False, false)) if cond is not False}


def truthy(value: Value) -> Condition:
    return any_of(present(atom, cond) for atom, cond in value.items() if atom not in (None, False))


def falsy(value: Value) -> Condition:
    return any_of(cond for atom, cond in value.items() if may_be_false(atom))


def present(atom: Atom, cond: Condition) -> Condition:
    return both(cond, exists(atom.path)) if type(atom) is Ref else cond


def may_be_false(atom: Atom) -> bool:
    """Whether it can test false. A library's lower-case names are taken to be functions."""
    if type(atom) is Ref:
        return atom.path.replace(":", ".").rpartition(".")[2].isupper()
    if type(atom) is String:
        return not atom.text.strip(GAP)
    return not (atom is True or isinstance(atom, Partial | Closure))


def widened(value: Value) -> Value:
    """The value of a variable that code which has not been read may have set again."""
    if None in value or True in value or False in value:
        return {**value, ...: True}
    return value


def refs(value: Value) -> Iterator[tuple[Ref, Condition]]:
    return ((atom, cond) for atom, cond in value.items() if type(atom) is Ref)


def is_shared(value: Value) -> bool:
    """Whether the name also stands for something else, and not just as a fallback."""
    return len(value) > 1 and any(
        cond is True and type(atom) in (Named, Defined) for atom, cond in value.items()
    )


def only_items(value: Value) -> Items | None:
    atom = next(iter(value), None)
    return atom if len(value) == 1 and type(atom) is Items else None
