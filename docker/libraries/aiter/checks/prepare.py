"""Before each case: AITER's Triton modules ask the driver for the GPU while they are imported."""

from typing import Any

from ..triton_driver import Driver, activate


def prepare(context: Any) -> None:
    if activate(Driver(context.arch)):
        context.note("used a stand-in for Triton's driver")
