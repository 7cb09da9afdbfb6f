"""A recipe's kernels, and the shapes at which a job tries them."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from probe.child import recipe_module
from probe.gpu.layouts import Layout

Sizes = dict[str, int]


@dataclass(frozen=True)
class Trial:
    """One call of a kernel, on inputs that are ready, with the answer that it must give."""

    run: Callable[[], Any]  # calls the library, and returns the output tensor
    expected: Any  # NaN where the kernel promises nothing
    flops: float = 0
    bytes: float = 0


@dataclass(frozen=True)
class Kernel:
    make: Callable[..., Trial]
    own: str
    limit: float
    tokens: Sequence[int]
    timed: Sequence[int]
    layouts: Sequence[Layout] = ()  # tested beside the contiguous one

    @property
    def name(self) -> str:
        return self.make.__name__

    def at(self, sizes: Sizes) -> "Shape":
        parameters = list(inspect.signature(self.make).parameters.values())[1:]
        if self.layouts:
            parameters = [each for each in parameters if each.name != "layout"]
        names = [each.name for each in parameters]
        if unknown := [name for name in sizes if name not in names]:
            raise UnknownShape(f"{self.name} has no size {unknown[0]}; it has {', '.join(names)}")
        full = {each.name: sizes.get(each.name, each.default) for each in parameters}
        if lacking := [name for name, size in full.items() if not isinstance(size, int)]:
            raise UnknownShape(f"{self.name} needs a value for {lacking[0]}")
        return Shape(self, full)


@dataclass(frozen=True)
class Shape:
    kernel: Kernel
    sizes: Sizes

    @property
    def label(self) -> str:
        return " ".join(f"{name}={size}" for name, size in self.sizes.items())

    @property
    def name(self) -> str:
        return f"{self.kernel.name} {self.label}"

    def trial(self, device: Any, layout: Layout = Layout.CONTIGUOUS) -> Trial:
        """Make the inputs. They have the same values in every layout."""
        device.seed(self.name)
        if self.kernel.layouts:
            return self.kernel.make(device, layout=layout, **self.sizes)
        return self.kernel.make(device, **self.sizes)


class UnknownShape(Exception):
    """The user asked for a kernel or a size that the recipe does not have."""


def kernel(
    *,
    own: str,
    limit: float = 1e-2,
    tokens: Sequence[int] = (1, 77, 2048, 2049, 4096),
    timed: Sequence[int] = (77, 4096),
    layouts: Sequence[Layout] = (),
) -> Callable[[Callable[..., Trial]], Kernel]:
    """Declare a function that makes a `Trial`. With `layouts`, it must take a `layout`."""
    return lambda make: Kernel(make, own, limit, tokens, timed, layouts)


def find(name: str) -> Kernel:
    known = _all()
    if name not in known:
        raise UnknownShape(f"there is no kernel {name}; there is {', '.join(known) or 'none'}")
    return known[name]


def _all() -> dict[str, Kernel]:
    defined = vars(recipe_module("kernels_gpu")).values()
    return {each.name: each for each in defined if isinstance(each, Kernel)}


def chosen(only: Sequence[tuple[str, Sizes]], *, timed: bool = False) -> list[Shape]:
    """Every kernel at its own token counts, or `only` these, with some sizes of their own."""
    shapes = {}
    for name, sizes in only or [(name, {}) for name in _all()]:
        each = find(name)
        for count in each.timed if timed else sorted({*each.tokens, *each.timed}):
            shape = each.at({"m": count, **sizes})
            shapes[shape.name] = shape
    return list(shapes.values())
