"""See through the decorators of a case: which functions it wraps, and whether their code runs."""

import contextlib
import inspect
import sys
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from probe.job import RECIPE

_LAZY = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def layers(case: object) -> list[Any]:
    """Return a case and all that it wraps, as in `check_x = retry(check_x)`."""
    found = [case]
    for outer in found:
        for inner in _held_by(outer):
            if callable(inner) and not any(inner is each for each in found):
                found.append(inner)
    return found


def _held_by(outer: object) -> Iterator[object]:
    if isinstance(outer, partial):
        yield from (outer.func, *outer.args)
    if inspect.isfunction(outer):
        for cell in outer.__closure__ or ():
            with contextlib.suppress(ValueError):  # the variable has no value yet
                yield cell.cell_contents
    if not inspect.isclass(outer):  # `functools.wraps`, or a decorator that is an object
        yield from getattr(outer, "__dict__", {}).values()


@contextlib.contextmanager
def watch_lazy_code(case: object) -> Iterator[set[CodeType]]:
    """Give the recipe's generators and `async` functions in a case. Each leaves the set as it runs.

    A call of such a function runs none of it, so a decorator that drops the result hides it.
    """
    codes = (each.__code__ for each in layers(case) if inspect.isfunction(each))
    idle = {c for c in codes if c.co_flags & _LAZY and Path(c.co_filename).is_relative_to(RECIPE)}

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if event == "line":  # a generator that is only closed gets a "call" too
            idle.discard(frame.f_code)
        if not idle:
            sys.settrace(None)
        return trace if frame.f_code in idle else None

    if idle:
        threading.settrace(trace)
        sys.settrace(trace)
    yield idle
