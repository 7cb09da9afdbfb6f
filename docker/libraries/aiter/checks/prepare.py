"""What runs before each case that loads AITER with no GPU."""

from typing import Any

from ..triton_driver import Driver, activate


def prepare(context: Any) -> None:
    """Install a stand-in for Triton's driver, which AITER asks for the GPU as it loads."""
    if activate(Driver(context.arch)):
        context.note("used a stand-in for Triton's driver")
