"""A stand-in for Triton's driver. AITER asks it for the GPU while it is imported.

With no driver, AITER falls back to JAX and fails there (ROCm/aiter#5407).
"""

import importlib.util
from typing import Any


class Driver:
    """Names the arch, and can do nothing else."""

    def __init__(self, arch: str) -> None:
        self.arch = arch

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        return GPUTarget("hip", self.arch, 64 if self.arch.startswith("gfx9") else 32)

    def get_benchmarker(self) -> None:
        return None

    def __getattr__(self, name: str) -> Any:
        raise RuntimeError(f"Triton's {name} needs a GPU")


def activate(driver: Driver) -> bool:
    """Make this the active driver. Return False if torch or Triton is not installed."""
    if not (importlib.util.find_spec("torch") and importlib.util.find_spec("triton")):
        return False
    importlib.import_module("torch")  # first, as in an engine
    importlib.import_module("triton.runtime").driver.set_active(driver)
    return True
