"""Audits of all that AITER's JIT compiles and reads at run time, of which `compile` tries a few."""

from typing import Any

from . import jit_modules, tuning_tables
from .triton_kernels import names, reach


def check_jit_sources(context: Any) -> None:
    jit_modules.check_sources(context)


def check_prebuilt(context: Any) -> None:
    jit_modules.check_prebuilt(context)
    jit_modules.check_pybind11(context)


def check_tuning_tables(context: Any) -> None:
    tuning_tables.check(context)


def check_triton_names(context: Any) -> None:
    """A kernel that no engine is known to reach is only reported, like a module that none uses."""
    kernels = names.scan(context.arch)
    faulty = [kernel for kernel in kernels if kernel.lacking]
    reached = reach.follow(reach.entry_points()).jitted if faulty else set()
    for kernel in faulty:
        required = kernel.cannot_compile and kernel.name in reached
        context.fail(kernel.name, kernel.complaint, required=required)
    whole = len(kernels) - len(faulty)
    context.share("Triton kernels that find every name", whole, len(kernels))
    context.note(f"{whole} of {len(kernels)} Triton kernels find every name that they use")
