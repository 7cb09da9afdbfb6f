"""What a missing module or name seems to have become."""

import re
from collections import defaultdict
from difflib import SequenceMatcher, get_close_matches
from functools import cached_property
from itertools import compress

from kmatrix.contract.library.objects import Function, LibraryObject, Missing, Module
from kmatrix.contract.library.surface import ApiSurface
from kmatrix.contract.uses import split, step, symbol

_DEFINITION = re.compile(rb"\n(?:def|class) (\w+)")


class Successors:
    def __init__(self, library: ApiSurface, earlier: ApiSurface | None) -> None:
        self._library = library
        self._earlier = earlier
        self._names: dict[str, list[str]] = {}

    def of(self, path: str, missing: Missing) -> str:
        module, names = split(path)
        if missing.step < 0:
            homes = self._homes.get(names[0], []) if names else []
            last = module.rpartition(".")[2]
            alike = [home for home in homes if home.endswith(f".{last}")]
            return _nearest(module, alike or homes or ([] if names else self._modules_called(last)))
        owner, name = symbol(missing.owner), missing.name
        if renamed := self._same_signature(missing):
            return f"{owner}.{renamed}"
        if any(isinstance(obj, Module) for obj in missing.objects):
            if home := _nearest(owner, self._homes.get(name, [])):
                return f"{home}.{name}"
            if home := _nearest(owner, self._modules_called(name)):
                return home
        renamed = self._similar(missing)
        return renamed and f"{owner}.{renamed}"

    @cached_property
    def _homes(self) -> dict[str, list[str]]:
        """The modules that define each name."""
        homes, package = defaultdict(list), self._library.package
        for module, file in package.sources.items():
            for name in _DEFINITION.findall(b"\n" + package.texts[file]):
                homes[name.decode()].append(module)
        return homes

    def _modules_called(self, last: str) -> list[str]:
        return [name for name in self._library.package.sources if name.endswith(f".{last}")]

    def _names_beside(self, missing: Missing) -> list[str]:
        if missing.owner not in self._names:
            names = {name for obj in missing.objects for name in self._library.names(obj)}
            self._names[missing.owner] = sorted(names)
        return self._names[missing.owner]

    def _similar(self, missing: Missing) -> str:
        """A name that differs by one word, unless that is a type or a size, like `fp8`."""
        words, related = set(missing.name.lower().split("_")), []
        for name in self._names_beside(missing):
            lost = words.difference(name.lower().split("_"))
            if name != missing.name and len(lost) <= 1 and not any(map(str.isdigit, "".join(lost))):
                related.append(name)
        if earlier := self._earlier:
            was_absent = (
                isinstance(earlier.resolve(step(missing.owner, n)), Missing) for n in related
            )
            related = list(compress(related, was_absent))
        return next(iter(get_close_matches(missing.name, related, 1, 0.8)), "")

    def _same_signature(self, missing: Missing) -> str:
        """The one new function beside it that has the parameters which it had."""
        earlier = self._earlier
        if earlier is None or not (
            old := _parameters(earlier.resolve(step(missing.owner, missing.name)))
        ):
            return ""
        paths = {name: step(missing.owner, name) for name in self._names_beside(missing)}
        found = [
            name
            for name, path in paths.items()
            if name.isidentifier()
            and isinstance(earlier.resolve(path), Missing)
            and _parameters(self._library.resolve(path)) == old
        ]
        return found[0] if len(found) == 1 else ""


def _parameters(objects: list[LibraryObject] | Missing) -> list[str]:
    obj = None if isinstance(objects, Missing) else objects[0]
    signature = obj.signature() if isinstance(obj, Function) else None
    return [parameter.name for parameter in signature.parameters] if signature else []


def _nearest(name: str, candidates: list[str]) -> str:
    if len(candidates) < 2:
        return "".join(candidates)
    return max(candidates, key=lambda other: SequenceMatcher(None, name, other).ratio())
