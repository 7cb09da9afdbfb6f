"""Compile DeepGEMM's FP8 GEMMs as its JIT would, and read them as its loader would."""

import os
import re
import subprocess
from pathlib import Path
from typing import Any

from . import loader, templates
from .toolkit import cuda_home, host_code, package

# Those of the JIT.
_FLAGS = (
    "-cubin",
    "-O3",
    "-std=c++20",
    "--expt-relaxed-constexpr",
    "--expt-extended-lambda",
    "--diag-suppress=39,161,174,177,186,940",
    "--ptxas-options=--register-usage-level=10",
    "--compiler-options=-fPIC,-fconcepts,-Wno-deprecated-declarations,-Wno-abi",
)


def check_fp8_gemm(context: Any) -> Path:
    """Compile the plain FP8 GEMM."""
    return _compile(context, {"kGemmType": "GemmType::Normal", "kNumGroups": "1"})


def check_grouped_fp8_gemm(context: Any) -> Path:
    """Compile the FP8 GEMM for contiguous groups of rows, as a mixture of experts uses it."""
    is_early = (package() / "include" / "deep_gemm" / "fp8_gemm.cuh").exists()
    kind = "GroupedContiguous" if is_early else "MGroupedContiguous"
    return _compile(context, {"kGemmType": f"GemmType::{kind}", "kNumGroups": "8"})


def _nvcc() -> tuple[str, tuple[int, ...]]:
    """Return the path and the version of the JIT's nvcc. Raise if the JIT would refuse it."""
    nvcc = os.environ.get("DG_JIT_NVCC_COMPILER") or str(cuda_home() / "bin" / "nvcc")
    if not Path(nvcc).exists():
        raise AssertionError(f"{nvcc} is missing: DeepGEMM compiles every kernel at run time")
    banner = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=True).stdout
    version = tuple(map(int, re.findall(r"release (\d+)\.(\d+)", banner)[0]))
    # The JIT asserts these versions. Only commits that compile with DeepJIT have this header.
    has_deep_jit = (package() / "include" / "deep_gemm" / "epilogue" / "operators.cuh").exists()
    oldest = (12, 9) if has_deep_jit else (12, 3)
    if version < oldest:
        versions = f"{oldest[0]}.{oldest[1]} or later, and this is {version[0]}.{version[1]}"
        raise AssertionError(f"this DeepGEMM's JIT asserts nvcc {versions}")
    return nvcc, version


def _target(arch: str, nvcc_version: tuple[int, ...]) -> str:
    """Return the target that the JIT would ask nvcc for.

    sm_100f came with nvcc 12.9. With an older one the JIT asks for sm_100a, unless its commit knows
    only sm_100f.
    """
    if arch.rstrip("af") != "sm_100" or nvcc_version >= (12, 9):
        return arch
    only_family = any(b"100f" in text and b"100a" not in text for text in host_code())
    return "sm_100f" if only_family else "sm_100a"


def _compile(context: Any, values: dict[str, str]) -> Path:
    """Compile the GEMM with these template arguments, and return its cubin."""
    include = package() / "include"
    source, cubin = context.scratch / "kernel.cu", context.scratch / "kernel.cubin"
    source.write_text(templates.source(include, context.arch, values))
    nvcc, version = _nvcc()
    target = _target(context.arch, version)
    command = [nvcc, *_FLAGS, f"--gpu-architecture={target}", f"-I{include}"]
    subprocess.run([*command, "-o", cubin, source], capture_output=True, check=True)
    loader.check_loadable(cubin)
    return Path(cubin)
