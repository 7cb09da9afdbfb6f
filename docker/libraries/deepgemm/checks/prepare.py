"""What runs before each case that loads DeepGEMM with no GPU."""

import contextlib
import ctypes
from typing import Any
from unittest import SkipTest

from probe.elf import Elf

from .toolkit import cuda_home, extensions

_DRIVER = "libcuda.so.1"


def prepare(context: Any) -> None:
    """Load a stand-in for libcuda, if this build links it and the image has none.

    Builds of mid-2025 link it, and only a host with a driver has it.
    """
    if not any(_DRIVER in Elf.open(path).needed() for path in extensions()):
        return
    with contextlib.suppress(OSError):
        ctypes.CDLL(_DRIVER)
        return
    # The compatibility package is a real driver library, so it is tried before the stub.
    for place in (f"compat/{_DRIVER}", "lib64/stubs/libcuda.so", "lib/stubs/libcuda.so"):
        path = cuda_home() / place
        if path.exists():
            ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
            context.note(f"used {path} as a stand-in for {_DRIVER}")
            return
    raise SkipTest(f"this build links {_DRIVER}, and the image has no stub of it")
