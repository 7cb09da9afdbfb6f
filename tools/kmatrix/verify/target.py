"""What is checked: a cell, or a library that was found in an image or on this host."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kmatrix.matrix.library import PortableRecipe, Shape
from kmatrix.records import ExcuseRule

if TYPE_CHECKING:
    from kmatrix.matrix.cells import Cell


@dataclass(frozen=True)
class CheckTarget:
    library: PortableRecipe
    archs: tuple[str, ...]
    toolchain: bool = False
    fingerprint: str | None = None  # None: not our build, so there is no promise to hold it to
    serves: bool = False
    excuses: tuple[ExcuseRule, ...] = ()
    vendored: str | None = None  # the folder of an engine's own copy, where none is installed
    only: tuple[Shape, ...] = ()  # in place of the recipe's kernels and shapes
    warm: tuple[Shape, ...] = ()  # in place of the kernel tests: these must compile nothing

    @classmethod
    def of(cls, cell: "Cell", fingerprint: str | None = None) -> "CheckTarget":
        (library,) = cell.libraries  # stored results are keyed by check alone, not by library
        base, pin = cell.base, library.pin
        excuses = tuple(ExcuseRule(each.check, each.case, each.reason) for each in pin.excuses)
        return cls(
            library.recipe.library,
            base.archs,
            base.toolchain,
            fingerprint,
            bool(pin.serves),
            excuses,
        )

    @property
    def required(self) -> list[str]:
        return [*self.library.spec["required"], *(["contract"] if self.serves else [])]
