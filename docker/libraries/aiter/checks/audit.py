"""Audits of everything that AITER compiles or reads at run time.

The cases of compile.py compile only a few kernels. These look over the rest without compiling it.
"""

from typing import Any

from . import jit_modules, tuning_tables
from .triton_kernels import names, reach


def check_jit_sources(context: Any) -> None:
    """Fail for each JIT module whose sources the image lacks."""
    jit_modules.check_sources(context)


def check_prebuilt(context: Any) -> None:
    """Fail if a module that the pin asked for is missing, or cannot work with the JIT's."""
    jit_modules.check_prebuilt(context)
    jit_modules.check_pybind11(context)


def check_tuning_tables(context: Any) -> None:
    """Fail for each tuning table that does not load."""
    tuning_tables.check(context)


def check_triton_names(context: Any) -> None:
    """Fail for each Triton kernel that uses a name which the installed Triton lacks.

    A kernel that no engine is known to reach is only reported.
    """
    kernels = names.scan(context.arch)
    faulty = [kernel for kernel in kernels if kernel.lacking]
    reached = reach.follow(reach.entry_points()).jitted if faulty else set()
    for kernel in faulty:
        required = kernel.cannot_compile and kernel.name in reached
        context.fail(kernel.name, kernel.complaint, required=required)
    sound = len(kernels) - len(faulty)
    context.share("Triton kernels that find every name", sound, len(kernels))
    context.note(f"{sound} of {len(kernels)} Triton kernels find every name that they use")
