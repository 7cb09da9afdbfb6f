"""Compile real kernels through both of AITER's compilers, hipcc and Triton."""

import importlib
import inspect
import os
import shlex
import shutil
from pathlib import Path
from typing import Any
from unittest import SkipTest

from .kernels import find, pick_arguments

_ROW_ARGUMENTS = dict.fromkeys(("input_row_stride", "output_row_stride", "n_rows", "n_cols"), "i32")


def check_paged_attention(context: Any) -> Path:
    """Compile paged attention with the JIT that AITER has for its C++ templates."""
    # This JIT's cache ignores the arch, so each case starts with an empty one.
    cache = context.scratch / "cache"
    os.environ["AITER_ROOT_DIR"] = str(cache)
    importlib.import_module("aiter")  # puts csrc on sys.path
    try:
        module = importlib.import_module("csrc.cpp_itfs.pa.pa")
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith("csrc"):
            raise
        raise SkipTest("this commit has no csrc.cpp_itfs.pa") from None
    _wrap_hipcc(context.scratch / "bin")
    module.compile(8, 128, 1, "_Float16", "_Float16", "auto", "_Float16", 16, "false")
    (library,) = cache.glob("build/*/lib.so")
    return Path(library)


def _wrap_hipcc(folder: Path) -> None:
    """Put a wrapper of hipcc on PATH, through which an unchanged compile comes from the store.

    It also leaves out HIP's headers for an empty file. AITER tries some 20 flags on one, and
    those headers take nine tenths of each try.
    """
    if hipcc := shutil.which("hipcc"):
        folder.mkdir()
        (folder / "hipcc").write_text(
            '#!/bin/sh\ncase " $* " in *" -c /dev/null "*) set -- -nogpuinc "$@" ;; esac\n'
            f'exec $KMATRIX_COMPILER_LAUNCHER {shlex.quote(hipcc)} "$@"\n'
        )
        (folder / "hipcc").chmod(0o755)
        os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"


def check_softmax(context: Any) -> bytes:
    """Compile the softmax kernel with Triton."""
    pointers = dict.fromkeys(("output_ptr", "input_ptr"), "*fp16")
    constants = {"BLOCK_SIZE": 1024, "NUM_STAGES": 2}
    return _compile_triton(
        find("_softmax_kernel_online"), {**pointers, **_ROW_ARGUMENTS, **constants}
    )


def check_rms_norm(context: Any) -> bytes:
    """Compile the RMS norm kernel with Triton."""
    pointers = dict.fromkeys(("input_ptr", "output_ptr", "g_ptr"), "*bf16")
    constants = {"BLOCK_SIZE": 4096, "USE_BLOCKED": False, "NUM_PRGMS": 304}
    known = {**pointers, **_ROW_ARGUMENTS, **constants, "rsigma_ptr": "*fp32", "epsilon": "fp32"}
    return _compile_triton(find("_rms_norm_kernel"), known)


def _compile_triton(kernel: Any, known: dict[str, Any]) -> bytes:
    """Compile a Triton kernel, and return its code object.

    `known` has an entry for each parameter: text is the type of a run-time argument, and anything
    else is the value of a constant.
    """
    import triton
    from triton.compiler import ASTSource

    arguments = pick_arguments(kernel, known)
    constants = {name: value for name, value in arguments.items() if not isinstance(value, str)}
    signature = {k: "constexpr" if k in constants else v for k, v in arguments.items()}
    # Vendors build Triton between releases, so its version does not say which form it takes.
    if "constexprs" not in inspect.signature(ASTSource).parameters:
        signature = {name: kind for name, kind in signature.items() if name not in constants}
    target = triton.runtime.driver.active.get_current_target()
    compiled = triton.compile(ASTSource(kernel, signature, constants), target=target)
    return bytes(compiled.asm["hsaco"])
