"""Write the source that DeepGEMM's JIT would generate for its FP8 GEMM.

The kernel's template has changed with most releases, so its parameters are read from the header
and filled by name.
"""

import re
from pathlib import Path
from unittest import SkipTest

# By the GPU's major version, newest first: a header, and the kernel in it.
_KERNELS = {
    9: [
        ("impls/sm90_fp8_gemm_1d2d.cuh", "sm90_fp8_gemm_1d2d_impl"),
        ("fp8_gemm.cuh", "fp8_gemm_kernel"),
    ],
    10: [
        ("impls/sm100_fp8_fp4_gemm_1d1d.cuh", "sm100_fp8_fp4_gemm_1d1d_impl"),
        ("impls/sm100_fp8_gemm_1d1d.cuh", "sm100_fp8_gemm_1d1d_impl"),
    ],
}
# Template arguments, by a pattern for the names that the parameter has had.
_VALUES = {
    r"kMajor\w+": "cute::UMMA::Major::K",
    r"SHAPE_M|kNumLastStages|BLOCK_N_PADDING": "0",
    r"SHAPE_[NK]": "4096",
    r"BLOCK_[MNK]|kSwizzle\w+Mode|kGranK[AB]|kKAlignment": "128",
    r"kNum(TMA|NonEpilogue|Epilogue)Threads|kNumMathThreadsPerGroup": "128",
    r"kNumMathThreads": "256",
    r"kNumStages": "4",
    r"kNumTMAStoreStages": "2",
    r"kNum(TMA)?Multicast": "1",
    r"kIs(TMA)?MulticastOnA|kWithAccumulation|kSwapAB|kEnsureZeroPadding": "false",
    r"kNumSMs": "132",
    r"[ab]_dtype_t": "cutlass::float_e4m3_t",
    r"cd_dtype_t": "cutlass::bfloat16_t",
    r"epilogue_operator_t": "epilogue::operators::Identity",
}


def source(include: Path, arch: str, overrides: dict[str, str]) -> str:
    """Return a CUDA file that instantiates this commit's FP8 GEMM for an arch.

    `overrides` holds the template arguments that set this case apart, by the parameter's name.
    """
    headers = include / "deep_gemm"
    major = int(arch.removeprefix("sm_").rstrip("af")) // 10
    for header, kernel in _KERNELS.get(major, ()):
        if (headers / header).exists():
            values = {**_VALUES, **overrides, "epilogue_type_t": _identity_epilogue(headers)}
            arguments = _arguments((headers / header).read_text(), kernel, values)
            return (
                f"#include <deep_gemm/{header}>\n"
                "using namespace deep_gemm;\n"
                "static void __instantiate_kernel() {\n"
                f"    auto ptr = reinterpret_cast<void*>(&{kernel}<{', '.join(arguments)}>);\n"
                "}\n"
            )
    raise SkipTest(f"the recipe knows no FP8 GEMM of this commit for {arch}")


def _identity_epilogue(headers: Path) -> str:
    """Return the name of the epilogue that changes nothing, which moved into a namespace."""
    moved = (headers / "epilogue" / "transform.cuh").exists()
    return "epilogue::transform::EpilogueIdentity" if moved else "EpilogueIdentity"


def _arguments(header: str, kernel: str, values: dict[str, str]) -> list[str]:
    """Return an argument for each parameter of a kernel's template: ours, or else its default."""
    code = re.sub(r"//.*", "", header)
    match = re.search(rf"template\s*<([^{{}};]*?)>\s*[^<>{{}};]*?\b{kernel}\s*\(", code)
    if not match:
        raise SkipTest(f"the recipe cannot read the template of {kernel}")
    arguments = []
    for parameter in match[1].split(","):
        declaration, _, default = parameter.partition("=")
        name = declaration.split()[-1]
        known = (value for pattern, value in values.items() if re.fullmatch(pattern, name))
        value = next(known, default.strip())
        if not value:
            raise SkipTest(f"the recipe has no value for the parameter {name} of {kernel}")
        arguments.append(value)
    return arguments
