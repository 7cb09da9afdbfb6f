"""Find AITER's Triton kernels, wherever this commit keeps them."""

import importlib
from typing import Any
from unittest import SkipTest

_ROOT = "aiter.ops.triton"
# Newest first. Kernels moved out of their public modules in 2025, and into groups in 2026.
_PLACES = {
    "softmax": ["softmax"],
    "_softmax_kernel_online": ["_triton_kernels.softmax", "softmax"],
    "_rms_norm_kernel": [
        "_triton_kernels.normalization.rmsnorm",
        "_triton_kernels.rmsnorm",
        "rmsnorm",
    ],
    "gemm_a8w8": ["gemm.basic.gemm_a8w8", "gemm_a8w8"],
}


def find(name: str) -> Any:
    """Return a kernel or a function by its name, or skip the case if this commit lacks it.

    A module that is there and does not load fails the case.
    """
    for place in _PLACES[name]:
        module = f"{_ROOT}.{place}"
        try:
            found = getattr(importlib.import_module(module), name, None)
        except ModuleNotFoundError as error:
            is_absent = f"{module}.".startswith(f"{error.name}.")  # it, or a package above it
            if not is_absent:
                raise
        else:
            if found is not None:
                return found
    raise SkipTest(f"this commit has no {name} in {_ROOT}")


def pick_arguments(kernel: Any, known: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of `known` that the kernel takes. Commits add and drop parameters."""
    if unknown := [name for name in kernel.arg_names if name not in known]:
        raise SkipTest(f"the recipe has no value for this commit's {', '.join(unknown)}")
    return {name: known[name] for name in kernel.arg_names}
