"""The `jit` check: the calls of checks/kernels_gpu.py compile and launch on the simulated GPU.

The library's own JIT, compiler and loader all run. Its kernels do not, so no number is judged.
"""

import contextlib
import os
import re
import tempfile
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import SkipTest

from probe import library
from probe.caches import Caches
from probe.causes import describe
from probe.checks import recipe_cases, simulated_cases
from probe.child import Context, NotSimulated
from probe.compilers.service import pooling
from probe.elf import demangle
from probe.gpu import kernels
from probe.gpu.check import list_cases
from probe.gpu.kernels import Shape, UnknownShape
from probe.gpu.simulated_device import SimulatedDevice
from probe.job import Case, parts_of
from probe.runner import Runner

_MODULE = "kernels_gpu"
_MOST_CASES = 30  # the process that runs them all may take as long as this many
# A kernel may be specialised for a few kinds of token count, such as the odd ones or the multiples
# of 8, but one of this many neighbours then shares a kernel with an earlier one.
_NEIGHBOURS = 7


def check(runner: Runner) -> list[Case]:
    """Run every call in a fork of one process, which imports the recipe's file and so torch."""
    limit = runner.job["timeout"] * _MOST_CASES
    file, target = f"checks/{_MODULE}.py", f"{__name__}:call_all"
    with pooling(runner):
        whole = runner.run_or_reuse(file, target, simulate=True, timeout=limit)
    if whole["status"] != "passed":
        return [whole]
    runner.mistake = whole["value"].get("mistake", "")
    return parts_of(whole, whole["value"]["cases"])


# The functions below run in that process and its forks.


def call_all(context: Context) -> dict[str, Any]:
    """Return the `cases` of the file's kernels and plain functions, or the user's `mistake`."""
    listing, only = list_cases(context, _MODULE), context.job.get("only", ())
    calls: dict[str, Callable[[], None]] = {}
    try:
        for name, sizes in only or [(name, {}) for name in listing["kernels"]]:
            kernel = kernels.find(name)
            for tokens in (*kernel.timed, *kernel.tokens)[:1]:
                shape = kernel.at({"m": tokens, **sizes})
                calls[shape.name] = partial(_call_kernel, context, shape)
    except UnknownShape as error:
        if not only:  # the recipe's mistake, and not the user's
            raise
        return {"cases": [], "mistake": str(error)}
    for name in () if only else listing["cases"]:
        if name not in listing["faults"]:
            calls[name] = partial(_call_plain_case, context, name)
    faults = [
        {"name": name, "status": "failed", "reason": reason}
        for name, reason in listing["faults"].items()
    ]
    return {"cases": simulated_cases.run_each(context, calls) + faults}


def _call_kernel(context: Context, shape: Shape) -> None:
    """Call a kernel at one shape. Raise unless the library compiled and launched its own."""
    jit, device = _Jit(context), SimulatedDevice(context.job["simulated"])

    def call(sized: Shape) -> int:
        with _excuse_recipe(context, "its inputs could not be made"):
            trial = sized.trial(device)
        before = jit.compiled()
        trial.run()
        return len(jit.compiled() - before)

    call(shape)
    # A library may fall back to torch or to the vendor's BLAS.
    launches = jit.launches()
    own = [each for each in launches if re.search(shape.kernel.own, demangle(each["kernel"]))]
    if not own:
        last = dict.fromkeys(demangle(each["kernel"])[:80] for each in launches[-3:])
        others = f"; the last launches were of {', '.join(last)}" if last else ""
        raise AssertionError(f"the library's own kernel was not launched{others}")
    if not any(map(jit.is_fresh, own)):
        raise SkipTest("its kernel was launched, but was compiled ahead of time and not by a JIT")

    # An engine sees every token count. For a sound kernel this ends at once, with no compile.
    counts = range(shape.sizes["m"] + 1, shape.sizes["m"] + 1 + _NEIGHBOURS)
    if all(call(shape.kernel.at({**shape.sizes, "m": tokens})) for tokens in counts):
        raise AssertionError(
            f"it compiled anew for each token count from {counts[0]} to {counts[-1]}"
        )


def _call_plain_case(context: Context, name: str) -> None:
    """Call a `check_*` function. It counts only if it launched a kernel that it compiled."""
    jit = _Jit(context)
    with _excuse_recipe(context, "it did not finish"):
        try:
            recipe_cases.call(context, _MODULE, name)
        except AssertionError as error:
            if _is_librarys(context, error):
                raise
            print(f"not judged, since nothing was computed: {describe(error)}")
    if not any(map(jit.is_fresh, jit.launches())):
        raise SkipTest("it launched no kernel that a JIT had compiled")


class _Jit:
    """Gives this process empty caches, and tells what it has compiled and launched since."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._caches = Caches.redirect(Path(tempfile.mkdtemp(dir=context.scratch)), context.job)
        self._at_start = self._caches.compiled()  # a cache inside the package cannot be moved

    def compiled(self) -> set[Path]:
        """Return one file for each kernel that was added to the caches."""
        return self._caches.compiled() - self._at_start

    def launches(self) -> list[dict[str, Any]]:
        """Return the launches in the simulated GPU's log."""
        logged = simulated_cases.events_of(self._context, os.getpid())
        return [event for event in logged if event["event"] == "launch"]

    def is_fresh(self, launch: dict[str, Any]) -> bool:
        """Return whether a launch's kernel was compiled by this check."""
        if not launch["code"]:  # it was loaded from memory
            return bool(self.compiled())
        code = Path(launch["code"]).resolve()
        # The scratch folder is also the home folder, where an undeclared cache is likely to be.
        is_in_scratch = code.is_relative_to(self._context.scratch.resolve())
        return is_in_scratch or code in {path.resolve() for path in self.compiled()}


@contextlib.contextmanager
def _excuse_recipe(context: Context, what: str) -> Iterator[None]:
    """Skip the case if the recipe's own code raises, as it may when it reads a result back."""
    try:
        yield
    except SkipTest:
        raise
    except Exception as error:
        if _is_librarys(context, error):
            raise
        traceback.print_exception(error)
        raise NotSimulated(f"{what} on a GPU that computes nothing: {describe(error)}") from error


def _is_librarys(context: Context, error: BaseException) -> bool:
    """Return whether an error came up through the library's Python code."""
    places = [place for module in context.job["owns"] for place in library.locations(module)]
    files = (Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__))
    return any(file.is_relative_to(place) for file in files for place in places)
