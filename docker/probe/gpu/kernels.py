"""A recipe's kernels, and the shapes at which a job tries them."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from probe.gpu.layouts import Layout
from probe.recipe_loader import recipe_module

Sizes = dict[str, int]  # such as {"m": 77, "n": 4096}; `m` is the token count


class UnknownShape(Exception):
    """The user asked for a kernel or a size that the recipe does not have."""


@dataclass(frozen=True)
class Trial:
    """One call of a kernel, on inputs that are ready, with the answer that it must give."""

    run: Callable[[], Any]  # calls the library, and returns the output tensor
    expected: Any  # NaN where the kernel promises nothing
    flops: float = 0  # the work of one call, for its rate in TFLOP/s
    bytes: float = 0  # for its rate in GB/s, if it has no flops


@dataclass(frozen=True)
class Kernel:
    """A function of a recipe that `kernel` has decorated, with the decorator's arguments."""

    make: Callable[..., Trial]
    own: str
    limit: float
    tokens: Sequence[int]
    timed: Sequence[int]
    layouts: Sequence[Layout] = ()

    @property
    def name(self) -> str:
        """The function's name, by which users choose the kernel."""
        return self.make.__name__

    def at(self, sizes: Sizes) -> "Shape":
        """Return the shape with these sizes, and the function's defaults for the others."""
        parameters = list(inspect.signature(self.make).parameters.values())[1:]  # less the device
        if self.layouts:
            parameters = [each for each in parameters if each.name != "layout"]
        names = [each.name for each in parameters]
        if unknown := [name for name in sizes if name not in names]:
            raise UnknownShape(f"{self.name} has no size {unknown[0]}; it has {', '.join(names)}")
        complete = {each.name: sizes.get(each.name, each.default) for each in parameters}
        if missing := [name for name, size in complete.items() if not isinstance(size, int)]:
            raise UnknownShape(f"{self.name} needs a value for {missing[0]}")
        return Shape(self, complete)


@dataclass(frozen=True)
class Shape:
    """A kernel with a value for each of its sizes."""

    kernel: Kernel
    sizes: Sizes

    @property
    def label(self) -> str:
        """The sizes, such as `m=77 n=4096`."""
        return " ".join(f"{name}={size}" for name, size in self.sizes.items())

    @property
    def name(self) -> str:
        """The name of this shape's case, such as `gemm m=77 n=4096`."""
        return f"{self.kernel.name} {self.label}"

    def trial(self, device: Any, layout: Layout = Layout.CONTIGUOUS) -> Trial:
        """Make the inputs. They have the same values in every layout."""
        device.seed(self.name)
        if self.kernel.layouts:
            return self.kernel.make(device, layout=layout, **self.sizes)
        return self.kernel.make(device, **self.sizes)


def kernel(
    *,
    own: str,
    limit: float = 1e-2,
    tokens: Sequence[int] = (1, 77, 2048, 2049, 4096),
    timed: Sequence[int] = (77, 4096),
    layouts: Sequence[Layout] = (),
) -> Callable[[Callable[..., Trial]], Kernel]:
    """Declare a function that takes a device and sizes, and makes a `Trial`.

    Args:
        own: A pattern that the name of one launched kernel must hold.
        limit: The largest relative error that a row of the output may have.
        tokens: The values of `m` to test at.
        timed: The values of `m` to time at. They are tested too.
        layouts: Those to test after the contiguous one. The function must then take `layout`.
    """
    return lambda make: Kernel(
        make=make, own=own, limit=limit, tokens=tokens, timed=timed, layouts=layouts
    )


def find(name: str) -> Kernel:
    """Return the recipe's kernel of this name."""
    declared = _declared()
    if name not in declared:
        raise UnknownShape(f"there is no kernel {name}; there is {', '.join(declared) or 'none'}")
    return declared[name]


def select_shapes(only: Sequence[tuple[str, Sizes]], *, timed: bool = False) -> list[Shape]:
    """Return the shapes to test, or with `timed` those to time.

    `only` lists kernels by name, each with sizes in place of its defaults; if it is empty, every
    kernel is taken. Where no `m` is given, the kernel's own token counts are used.
    """
    shapes = {}
    for name, sizes in only or [(name, {}) for name in _declared()]:
        found = find(name)
        token_counts = found.timed if timed else sorted({*found.tokens, *found.timed})
        for tokens in token_counts:
            shape = found.at({"m": tokens, **sizes})
            shapes[shape.name] = shape
    return list(shapes.values())


def names_and_faults() -> tuple[list[str], dict[str, str]]:
    """Return the names of the recipe's kernels, and the reason for each that would go untested."""
    declared, faults = _declared(), {}
    for each in _all_declared():
        if each is not declared[each.name]:
            faults[each.name] = "two kernels have this name, so one is not tested; rename it"
        elif not (each.tokens or each.timed):
            faults[each.name] = "it has no `tokens` to be tested at"
    return list(declared), faults


def _declared() -> dict[str, Kernel]:
    return {each.name: each for each in _all_declared()}


def _all_declared() -> list[Kernel]:
    defined = vars(recipe_module("kernels_gpu")).values()
    return [each for each in defined if isinstance(each, Kernel)]
