"""Real kernels, through both of AITER's compilers: hipcc and Triton."""

import importlib
import inspect
import os
import shlex
import shutil
from pathlib import Path
from typing import Any
from unittest import SkipTest

from .kernels import by_name, find

_ROWS = dict.fromkeys(("input_row_stride", "output_row_stride", "n_rows", "n_cols"), "i32")


def check_paged_attention(context: Any) -> Path:
    # Its cache ignores the arch, so each case starts with an empty one.
    cache = context.scratch / "cache"
    os.environ["AITER_ROOT_DIR"] = str(cache)
    importlib.import_module("aiter")  # puts csrc on sys.path
    try:
        module = importlib.import_module("csrc.cpp_itfs.pa.pa")
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith("csrc"):
            raise
        raise SkipTest("this commit has no csrc.cpp_itfs.pa") from None
    _quicken_flag_probes(context.scratch / "bin")
    module.compile(8, 128, 1, "_Float16", "_Float16", "auto", "_Float16", 16, "false")
    (library,) = cache.glob("build/*/lib.so")
    return Path(library)


def _quicken_flag_probes(folder: Path) -> None:
    """AITER tries some 20 flags on an empty file, and HIP's headers are nine tenths of each try."""
    if hipcc := shutil.which("hipcc"):
        folder.mkdir()
        (folder / "hipcc").write_text(
            '#!/bin/sh\ncase " $* " in *" -c /dev/null "*) set -- -nogpuinc "$@" ;; esac\n'
            f'exec {shlex.quote(hipcc)} "$@"\n'
        )
        (folder / "hipcc").chmod(0o755)
        os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"


def check_softmax(context: Any) -> bytes:
    pointers = dict.fromkeys(("output_ptr", "input_ptr"), "*fp16")
    constants = {"BLOCK_SIZE": 1024, "NUM_STAGES": 2}
    return _triton(find("_softmax_kernel_online"), {**pointers, **_ROWS, **constants})


def check_rms_norm(context: Any) -> bytes:
    pointers = dict.fromkeys(("input_ptr", "output_ptr", "g_ptr"), "*bf16")
    constants = {"BLOCK_SIZE": 4096, "USE_BLOCKED": False, "NUM_PRGMS": 304}
    known = {**pointers, **_ROWS, **constants, "rsigma_ptr": "*fp32", "epsilon": "fp32"}
    return _triton(find("_rms_norm_kernel"), known)


def _triton(kernel: Any, known: dict[str, Any]) -> bytes:
    """In `known`, text is a run-time argument's type, and anything else a constant."""
    import triton
    from triton.compiler import ASTSource

    arguments = by_name(kernel, known)
    constants = {name: value for name, value in arguments.items() if not isinstance(value, str)}
    signature = {k: "constexpr" if k in constants else v for k, v in arguments.items()}
    # Vendors build Triton between releases, so its version does not say which form it takes.
    if "constexprs" not in inspect.signature(ASTSource).parameters:
        signature = {name: kind for name, kind in signature.items() if name not in constants}
    target = triton.runtime.driver.active.get_current_target()
    return bytes(
        triton.compile(ASTSource(kernel, signature, constants), target=target).asm["hsaco"]
    )
