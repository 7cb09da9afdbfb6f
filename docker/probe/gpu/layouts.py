"""The ways in which engines lay out the tensors that they pass to a kernel."""

import math
from collections.abc import Sequence
from enum import Enum

# Elements between the rows of a column slice. This many keep each row as aligned as it was.
_GAP = 256
_TMA_BYTES = 16  # NVIDIA's Tensor Memory Accelerator takes only strides that are multiples of this


class Layout(Enum):
    """How a tensor lies in memory. All but CONTIGUOUS start inside a larger buffer."""

    CONTIGUOUS = "contiguous"
    # Like `x[a:b]`: contiguous, at a storage offset.
    ROW_SLICES = "row_slices"
    # Like `x[:, a:b]`: a gap follows each entry of the first dimension.
    COLUMN_SLICES = "column_slices"
    # Like `x.mT`: the last two dimensions are swapped in memory.
    COLUMN_MAJOR = "column_major"
    # Column-major, with each column padded to a multiple of 16 bytes.
    TMA_ALIGNED = "tma_aligned"

    @property
    def dense(self) -> "Layout":
        """The nearest layout for a tensor that the kernel requires to be contiguous."""
        return self if self is Layout.CONTIGUOUS else Layout.ROW_SLICES

    @property
    def row_major(self) -> "Layout":
        """The nearest layout for a tensor that must be row-major, but may have any row stride."""
        return self if self is Layout.COLUMN_SLICES else self.dense

    def strides(self, shape: Sequence[int], element_size: int) -> list[int]:
        """Return the strides, in elements, that a tensor of this shape has in this layout."""
        if self in (Layout.COLUMN_MAJOR, Layout.TMA_ALIGNED):
            *batch, rows, columns = shape
            if self is Layout.TMA_ALIGNED:
                rows += -rows % (_TMA_BYTES // element_size)
            *batch_strides, column_stride, row_stride = _contiguous_strides([*batch, columns, rows])
            return [*batch_strides, row_stride, column_stride]
        strides = _contiguous_strides(shape)
        if self is Layout.COLUMN_SLICES:
            strides[0] += _GAP
        return strides


def _contiguous_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[dimension + 1 :]) for dimension in range(len(shape))]
