"""Work that several cells share is done by the first, and its failure is shared too."""

import threading
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

_T = TypeVar("_T")


class _Outcome:
    """Not a Future, whose module takes `list` too long to load."""

    def __init__(self) -> None:
        self.known = threading.Event()
        self.value: Any = None
        self.error: BaseException | None = None


class Once:
    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._outcomes: dict[Hashable, _Outcome] = {}

    def __call__(self, key: Hashable, work: Callable[[], _T]) -> _T:
        mine = _Outcome()
        with self._guard:
            outcome = self._outcomes.setdefault(key, mine)
        if outcome is mine:
            try:
                mine.value = work()
            except BaseException as error:
                mine.error = error
            mine.known.set()
        outcome.known.wait()
        if outcome.error is not None:
            raise outcome.error
        return cast(_T, outcome.value)

    def is_running(self, key: Hashable) -> bool:
        return key in self._outcomes and not self._outcomes[key].known.is_set()


if TYPE_CHECKING:
    slow_property = cached_property
else:

    class slow_property(cached_property):
        """In Python 3.11 one lock serves every instance, so each cell would wait for the others."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
