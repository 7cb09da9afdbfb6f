"""Do a piece of work once, however many threads ask for it."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

_T = TypeVar("_T")


class Once:
    """A thread-safe memo for work that several cells share, such as building their base."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._futures: dict[Hashable, Future[Any]] = {}

    def __call__(self, key: Hashable, work: Callable[[], _T]) -> _T:
        """Return the result of `work`, which only the first caller with this key runs.

        Later callers wait for the first. If it fails, they all get the same exception.
        """
        mine: Future[_T] = Future()
        with self._lock:
            future: Future[_T] = self._futures.setdefault(key, mine)
        if future is mine:
            try:
                future.set_result(work())
            except BaseException as error:  # Ctrl-C too, or the other callers would wait forever
                future.set_exception(error)
        return future.result()

    def forget(self, key: Hashable) -> None:
        """Make the next caller with this key do the work again."""
        with self._lock:
            self._futures.pop(key, None)

    def is_running(self, key: Hashable) -> bool:
        """Return whether the work for this key has started and not yet ended."""
        return key in self._futures and not self._futures[key].done()


if TYPE_CHECKING:
    slow_property = cached_property
else:

    class slow_property(cached_property):
        """A `cached_property` that takes no lock, for values that are slow to compute.

        In Python 3.11 one lock serves every instance, so each cell would wait for the others.
        """

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
