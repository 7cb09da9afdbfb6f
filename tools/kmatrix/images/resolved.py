"""A cell with every input resolved, and so with its keys."""

from dataclasses import dataclass
from functools import cached_property

from kmatrix.images.origin import Root
from kmatrix.matrix import keys
from kmatrix.matrix.cells import Cell, PinnedLibrary
from kmatrix.matrix.source import Entry
from kmatrix.sources import source_key


@dataclass(frozen=True)
class ResolvedLibrary:
    """A pinned library, with what its source and its `pip` requirements resolved to."""

    pinned: PinnedLibrary
    entry: Entry
    packages: tuple[str, ...]


@dataclass(frozen=True)
class ResolvedCell:
    cell: Cell
    root: Root
    base_packages: tuple[str, ...]
    libraries: tuple[ResolvedLibrary, ...]

    @cached_property
    def base_key(self) -> str:
        return keys.base_key(self.cell.base, self.root.identity, self.base_packages)

    @cached_property
    def wheel_keys(self) -> tuple[str, ...]:
        """The key of each library's wheel, in the order of `libraries`."""
        return tuple(
            keys.wheel_key(
                r.pinned,
                self.cell.base.archs,
                self.base_key,
                source_key(r.pinned.source, r.entry),
                r.packages,
            )
            for r in self.libraries
        )

    @cached_property
    def cold_fingerprint(self) -> str:
        """Of the image below the warm layer."""
        (library,) = self.cell.libraries  # the image stage's key covers one wheel
        return keys.fingerprint(library, self.cell.base, self.wheel_keys[0])

    @cached_property
    def fingerprint(self) -> str:
        fingerprint = self.cold_fingerprint
        for library in self.cell.libraries:
            if library.pin.warm:
                fingerprint = keys.warm_fingerprint(library, fingerprint)
        return fingerprint
