"""Run AITER's Triton kernels in Triton's interpreter, and compare them with float64.

Every element is held to a relative limit a little above float32's rounding, so that one wrong row
or a scale that is off by a hundredth of a percent fails. Odd sizes exercise the masks.
"""

import inspect
from typing import Any
from unittest import SkipTest

import torch

from .kernels import find, pick_arguments

_LIMIT = 2e-5


def _compare(label: str, found: Any, expected: Any) -> None:
    """Raise if an element's relative error passes the limit. A NaN always does."""
    if found.shape != expected.shape:
        raise AssertionError(f"{label}: the shape is {list(found.shape)}")
    error = ((found.double() - expected).abs() / expected.abs().clamp_min(1e-30)).nan_to_num(1e9)
    worst = error.max().item()
    if worst > _LIMIT:
        row, column = divmod(int(error.argmax()), expected.shape[1])
        raise AssertionError(
            f"{label} differs from torch at [{row}, {column}]: {found[row, column]:.7g}, expected "
            f"{expected[row, column]:.7g} (relative error {worst:.1e}, limit {_LIMIT:.0e})"
        )


def check_softmax(context: Any) -> None:
    """Compare softmax with torch's, on rows that take one block and several."""
    softmax = find("softmax")
    torch.manual_seed(0)
    # The last is wider than one block, which is where the running maximum matters.
    for rows, columns in ((1, 1), (7, 781), (3, 2049), (2, 20011)):
        x = torch.randn(rows, columns) * 3
        _compare(f"softmax of {rows}x{columns}", softmax(x), x.double().softmax(-1))


def check_rms_norm(context: Any) -> None:
    """Compare the RMS norm kernel with torch, in its plain and its blocked form."""
    kernel = find("_rms_norm_kernel")  # the public function asks the GPU for its size
    torch.manual_seed(0)
    for rows, columns, block in ((5, 1000, 1024), (3, 2049, 512)):
        x, weight = torch.randn(rows, columns), torch.randn(columns)
        x[0] *= 1e-3  # small enough for epsilon to count
        y = torch.full_like(x, torch.nan)
        known = {
            "input_ptr": x,
            "output_ptr": y,
            "g_ptr": weight,
            "rsigma_ptr": torch.empty(rows),
            "input_row_stride": columns,
            "output_row_stride": columns,
            "n_rows": rows,
            "n_cols": columns,
            "epsilon": 1e-5,
            "BLOCK_SIZE": block,
            "USE_BLOCKED": columns > block,
            "NUM_PRGMS": 2,
        }
        kernel[(2,)](**pick_arguments(kernel, known))
        scale = (x.double().square().mean(-1, keepdim=True) + 1e-5).rsqrt()
        _compare(f"rms_norm of {rows}x{columns}", y, x.double() * scale * weight.double())


def check_gemm_a8w8(context: Any) -> None:
    """Compare the int8 GEMM with torch, at sizes that are no multiples of its blocks."""
    gemm = find("gemm_a8w8")
    if "config" not in inspect.signature(gemm).parameters:
        raise SkipTest("this commit's gemm_a8w8 takes its tuning from the GPU")
    torch.manual_seed(0)
    m, n, k = 33, 70, 200
    x, w = (torch.randint(-20, 20, (rows, k), dtype=torch.int8) for rows in (m, n))
    x_scale, w_scale = torch.rand(m, 1) + 0.5, torch.rand(1, n) + 0.5
    config: dict[str, Any] = {
        "BLOCK_SIZE_M": 32,
        "BLOCK_SIZE_N": 32,
        "BLOCK_SIZE_K": 64,
        "GROUP_SIZE_M": 2,
    }
    if "NUM_KSPLIT" in inspect.getsource(gemm):
        config |= {"NUM_KSPLIT": 1, "SPLITK_BLOCK_SIZE": k, "cache_modifier": None}
    y = gemm(x, w, x_scale, w_scale, dtype=torch.float32, config=config)
    expected = (x.double() @ w.double().T) * x_scale.double() * w_scale.double()
    _compare(f"gemm_a8w8 of {m}x{n}x{k}", y, expected)
