"""Check the engine's integer copies of the library's enums.

An engine may repeat an enum's numbers to avoid importing the library. No import links such a copy
to its original, so the original is found by the names of its members.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kmatrix.contract.library.objects import Enum, Missing
from kmatrix.contract.library.surface import ApiSurface
from kmatrix.contract.model import Finding, Unresolved
from kmatrix.contract.uses import EnumCopy, Usage, step, symbol

_CLASS_NAME = re.compile(r"[A-Z][a-z]+[A-Z]\w+")


class _Original(NamedTuple):
    """The library's enum that a copy stands for."""

    name: str
    enum: Enum
    pairs: dict[str, str]  # for each member of the copy that has one, its counterpart


def check_enum_copies(usage: Usage, library: ApiSurface) -> Iterator[Finding | Unresolved]:
    """Yield each member of a copied enum whose number disagrees with the library's."""
    for copy in usage.enum_copies:
        original = _find_original(copy, usage, library)
        if original:
            yield from _compare(copy, original)


def _compare(copy: EnumCopy, original: _Original) -> Iterator[Finding | Unresolved]:
    numbers = original.enum.members
    for member, value, line in copy.members:
        counterpart = original.pairs.get(member)
        name = f"{original.name}.{counterpart or member}"
        if counterpart and numbers[counterpart] is None:
            yield Unresolved(copy.file, line, name, "its value cannot be read")
            continue
        agrees = numbers[counterpart] == value if counterpart else _may_be_renamed(value, original)
        if not agrees:
            truth = _describe_original(original, counterpart, value)
            yield Finding(
                kind="enum-mismatch",
                symbol=name,
                file=copy.file,
                line=line,
                guarded=False,
                message=f"`{copy.name}.{member}` is {value}, but {truth}",
                library=original.enum.place,
                details=(str(value), str(numbers.get(counterpart or ""))),
            )


def _may_be_renamed(value: int, original: _Original) -> bool:
    """Return whether a member of the original that has no counterpart may have this number."""
    paired = original.pairs.values()
    free = [number for name, number in original.enum.members.items() if name not in paired]
    return value in free or None in free


def _describe_original(original: _Original, counterpart: str | None, value: int) -> str:
    """Say what the library has for a member, and what the engine's number means there."""
    numbers = original.enum.members
    if counterpart:
        text = f"`{original.name}.{counterpart}` is {numbers[counterpart]}"
    else:
        text = f"`{original.name}` has no such member"
    meaning = next((member for member, number in numbers.items() if number == value), "")
    return f"{text} ({value} means `{meaning}`)" if meaning else text


def _find_original(copy: EnumCopy, usage: Usage, library: ApiSurface) -> _Original | None:
    """Return the library's enum that `copy` is most likely a copy of, if there is one.

    Most members must match. Two enums of activation functions do so by chance, so there must also
    be a link. Either the copy's text names the original or the library, or the engine converts
    integers to the original, and does so in the same file or with three members alike.
    """
    words = {word.lower() for word in copy.words}
    names_library = any(library.name in word for word in words)
    # Calls with one positional argument, which may be conversions such as `QuantType(number)`.
    conversions = {
        (use.path, use.file) for use in usage.uses if use.shape and len(use.shape.positional) == 1
    }
    paths = {path for path, _ in conversions if symbol(path).rpartition(".")[2][0].isupper()}
    if names_library or any(use.file == copy.file for use in usage.uses):
        paths |= {step(library.name, word) for word in copy.words if _CLASS_NAME.fullmatch(word)}
    best, most = None, 1
    for path in sorted(paths, key=lambda path: (len(path), path)):
        objects = library.resolve(path)
        if isinstance(objects, Missing):
            continue
        for enum in [obj for obj in objects if isinstance(obj, Enum)]:
            pairs, name = _paired(copy, enum), symbol(path)
            is_named = name.rpartition(".")[2].lower() in words or names_library
            is_linked = is_named or (path, copy.file) in conversions
            enough = len(copy.members) / 2 if is_linked else max(3, len(copy.members) - 1)
            if len(pairs) >= enough and len(pairs) > most:
                best, most = _Original(name, enum, pairs), len(pairs)
    return best


def _paired(copy: EnumCopy, enum: Enum) -> dict[str, str]:
    """Pair the copy's members with the enum's, wherever only one name fits.

    Whole names are tried first, and then names without their first word.
    """
    pairs: dict[str, str] = {}
    for key in (_plain, lambda name: _plain(name.split("_", 1)[-1])):
        for member in (name for name, _, _ in copy.members if name not in pairs):
            alike = [n for n in enum.members if key(n) == key(member) and n not in pairs.values()]
            if len(alike) == 1:
                pairs[member] = alike[0]
    return pairs


def _plain(name: str) -> str:
    """Normalise a member's name. `NONE` matches `No`, since `None` cannot be a Python name."""
    plain = name.lower().replace("_", "")
    return "no" if plain == "none" else plain
