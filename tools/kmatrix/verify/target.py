"""Describe what is checked: a cell, or a library that was found in an image or on this host."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kmatrix.matrix.library import PortableRecipe, Shape
from kmatrix.records import ExcuseRule, Record, Verdict, derive

if TYPE_CHECKING:  # cells need pydantic, which the one-file zip lacks
    from kmatrix.matrix.cells import Cell


@dataclass(frozen=True)
class CheckTarget:
    """The library and the archs under test, and the policy by which the results are judged."""

    library: PortableRecipe
    archs: tuple[str, ...]
    toolchain: bool = False
    fingerprint: str | None = None  # None: not our build, so there is no build to compare it with
    serves: bool = False  # the pin names engines that it must work with
    excuses: tuple[ExcuseRule, ...] = ()
    vendored: str | None = None  # the folder of an engine's own copy, where none is installed
    only: tuple[Shape, ...] = ()  # test these in place of the recipe's kernels and shapes
    warm: tuple[Shape, ...] = ()  # in place of the kernel tests, prove that these compile nothing

    @classmethod
    def of(cls, cell: "Cell", fingerprint: str | None = None) -> "CheckTarget":
        """Return the target for a cell of the matrix."""
        (library,) = cell.libraries  # stored results are keyed by check alone, not by library
        excuses = library.pin.excuses
        return cls(
            library=library.recipe.portable,
            archs=cell.base.archs,
            toolchain=cell.base.toolchain,
            fingerprint=fingerprint,
            serves=bool(library.pin.serves),
            excuses=tuple(ExcuseRule(each.check, each.case, each.reason) for each in excuses),
        )

    @property
    def required(self) -> tuple[str, ...]:
        """Return the checks that must pass on every arch for the target to be verified."""
        by_recipe = tuple(self.library.spec["required"])
        return (*by_recipe, "contract") if self.serves else by_recipe

    def judge(self, results: Mapping[str, Record | str]) -> Verdict:
        """Derive the target's status from each check's current record."""
        return derive(results, self.archs, self.required, self.excuses)
