"""A cell with every input resolved, and so with its keys."""

from dataclasses import dataclass
from functools import cached_property

from kmatrix.images.origin import Root
from kmatrix.matrix import keys
from kmatrix.matrix.cells import Cell
from kmatrix.matrix.source import Entry
from kmatrix.sources import source_key


@dataclass(frozen=True)
class ResolvedCell:
    cell: Cell
    root: Root
    source: Entry
    base_packages: tuple[str, ...]
    pin_packages: tuple[str, ...]

    @cached_property
    def base_key(self) -> str:
        return keys.base_key(self.cell.base, self.root.identity, self.base_packages)

    @cached_property
    def wheel_key(self) -> str:
        source = source_key(self.cell.source, self.source)
        return keys.wheel_key(self.cell, self.base_key, source, self.pin_packages)

    @cached_property
    def cold_fingerprint(self) -> str:
        """Of the image below the warm layer."""
        return keys.fingerprint(self.cell, self.wheel_key)

    @cached_property
    def fingerprint(self) -> str:
        cold = self.cold_fingerprint
        return keys.warm_fingerprint(self.cell, cold) if self.cell.pin.warm else cold
