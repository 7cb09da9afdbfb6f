"""Compute a recursive function to any depth, such as a name that 1,000 modules pass along."""

from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

# Each level takes several of the 1,000 frames that Python allows.
_MAX_DEPTH = 30


class Postponed(Exception):
    """Unwinds a computation that has gone too deep, so that its deepest part is done first."""


class DeepMemo(Generic[_Key, _Value]):
    """The remembered results of a function that calls `get` for the other results it needs.

    A key that is asked for while it is being computed has the value `meanwhile`.
    """

    def __init__(self, compute: Callable[[_Key], _Value], *, meanwhile: _Value) -> None:
        self._compute = compute
        self._meanwhile = meanwhile
        self._values: dict[_Key, _Value] = {}
        self._stack: list[_Key] = []  # the keys being computed, outermost first
        self._base = 0  # how many of them wait on `_stack` alone, with no frames of their own

    def get(self, key: _Key) -> _Value:
        """Return the function's result for a key."""
        if key not in self._values:
            is_outermost = not self._stack
            self._stack.append(key)
            self._values[key] = self._meanwhile
            if is_outermost:
                self._finish_all()
            elif len(self._stack) - self._base > _MAX_DEPTH:
                raise Postponed
            else:
                self._finish_last()
        return self._values[key]

    def _finish_all(self) -> None:
        """Compute the keys on the stack, innermost first. A postponed one starts again."""
        try:
            while self._stack:
                self._base = len(self._stack) - 1
                with suppress(Postponed):
                    self._finish_last()
        finally:
            while self._stack:  # after an error, whose keys have no answer
                del self._values[self._stack.pop()]

    def _finish_last(self) -> None:
        position = len(self._stack) - 1
        key = self._stack[position]
        self._values[key] = self._compute(key)
        del self._stack[position:]
