"""Tensors that are passed to a kernel, and what the kernel must leave alone in and around them."""

from collections.abc import Sequence
from typing import Any

import torch

from probe.gpu.layouts import Layout

_MARGIN = 1 << 16  # elements on each side of a tensor


class Input:
    """A copy of a tensor in some layout. The kernel may change no byte of its buffer."""

    def __init__(self, name: str, values: Any, layout: Layout) -> None:
        self.name = name
        if layout is Layout.CONTIGUOUS:
            self.tensor = values.clone(memory_format=torch.contiguous_format)
            buffer = self.tensor.view(-1)
        else:
            # Ones, and not NaN: a right kernel may load a neighbour and multiply it by zero.
            buffer, self.tensor = _embed(values.shape, layout, 1, values.dtype, values.device)
            self.tensor.copy_(values)
        self._bytes = buffer.view(torch.uint8)
        self._original = self._bytes.clone()

    def check(self) -> None:
        """Raise AssertionError if the buffer is not as it was made."""
        if not torch.equal(self._bytes, self._original):
            raise AssertionError(f"it changed its input {self.name}")


class Output:
    """A tensor of NaN in a buffer of NaN. The kernel may write only the tensor's own elements."""

    def __init__(self, shape: Sequence[int], layout: Layout, dtype: Any, device: str) -> None:
        self._buffer, self.tensor = _embed(shape, layout, torch.nan, dtype, device)

    def check(self) -> None:
        """Raise AssertionError if a margin or a gap between two rows was written."""
        written = ~self._buffer.isnan()
        if written[:_MARGIN].any() or written[-_MARGIN:].any():
            raise AssertionError("it wrote outside its output")
        written.as_strided(self.tensor.shape, self.tensor.stride(), _MARGIN).fill_(False)
        if written.any():
            raise AssertionError("it wrote between the rows of its output")


def _embed(
    shape: Sequence[int], layout: Layout, fill: float, dtype: Any, device: Any
) -> tuple[Any, Any]:
    """Return a flat buffer full of `fill`, and a view of it that has a margin on each side."""
    strides = layout.strides(shape, dtype.itemsize)
    span = max((size * stride for size, stride in zip(shape, strides, strict=True)), default=1)
    buffer = torch.full((span + 2 * _MARGIN,), fill, dtype=dtype, device=device)
    return buffer, buffer.as_strided(shape, strides, _MARGIN)
