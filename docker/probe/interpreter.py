"""Keep a fault of Triton's interpreter from being taken for one of the library.

Before 3.7 the interpreter turns a scalar into a loop bound with `int(array)`, which NumPy 2.4
refuses (triton-lang/triton#9171). Only the interpreter does this, so a GPU runs the same kernel
well.
"""

import importlib
from typing import Any


def mend() -> None:
    """Give the interpreter's tensors an `__index__` that works with every NumPy."""
    try:
        interpreter: Any = importlib.import_module("triton.runtime.interpreter")
        prepare_tensors = interpreter._patch_lang_tensor
    except (ImportError, AttributeError):
        return  # there is no Triton, or one that is later than the fault

    def mended(tensor: Any, *arguments: Any) -> None:
        prepare_tensors(tensor, *arguments)
        tensor.__index__ = lambda self: int(self.handle.data.item())

    interpreter._patch_lang_tensor = mended
