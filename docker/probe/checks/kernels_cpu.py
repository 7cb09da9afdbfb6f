"""The `kernels-cpu` check: the recipe's cases run Triton kernels in Triton's interpreter."""

import importlib
from typing import Any

from probe.checks import recipe_cases
from probe.child import Context
from probe.job import Case
from probe.runner import Runner


def check(runner: Runner) -> list[Case]:
    """Run the cases of checks/kernels_cpu.py."""
    found = recipe_cases.find(runner, "kernels_cpu")
    return recipe_cases.run_all(runner, "kernels_cpu", found, f"{__name__}:interpret")


def interpret(context: Context, module: str, name: str) -> None:
    """Call one case in this process."""
    _patch_interpreter()
    recipe_cases.call(context, module, name)


def _patch_interpreter() -> None:
    """Give the interpreter's tensors an `__index__` that works with every NumPy.

    Before 3.7 the interpreter turns a scalar into a loop bound with `int(array)`, which NumPy 2.4
    refuses (triton-lang/triton#9171). A GPU runs the same kernel well, so the library must not be
    blamed for it.
    """
    try:
        interpreter: Any = importlib.import_module("triton.runtime.interpreter")
        original = interpreter._patch_lang_tensor
    except (ImportError, AttributeError):
        return  # there is no Triton, or one that is later than the fault

    def patched(tensor: Any, *arguments: Any) -> None:
        original(tensor, *arguments)
        tensor.__index__ = lambda self: int(self.handle.data.item())

    interpreter._patch_lang_tensor = patched
