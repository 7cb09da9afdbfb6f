"""A fault that may pass is tried again, ever later, and then the registry is down."""

import contextlib
import itertools
import random
import threading
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import TypeVar

from kmatrix.errors import DownError
from kmatrix.host import process

_T = TypeVar("_T")
TRIES = 6
FIRST_WAIT = 0.5
LONGEST_WAIT = 60.0


class TransientError(Exception):
    def __init__(
        self, message: str, *, tries: int | None = None, wait: float = 0, answered: bool = False
    ) -> None:
        super().__init__(message)
        self.tries, self.wait, self.answered = tries or TRIES, wait, answered


def asked_wait(retry_after: str) -> float:
    """Retry-After is in seconds, or is a date."""
    with contextlib.suppress(ValueError, OverflowError):
        if retry_after.strip().isdecimal():
            return float(retry_after)
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0.0


def retrying(work: Callable[[], _T]) -> _T:
    for done in itertools.count(1):
        try:
            return work()
        except TransientError as fault:
            if fault.wait > LONGEST_WAIT:
                raise DownError(
                    str(fault), hint=f"it asks for {fault.wait:.0f} s of rest"
                ) from None
            if done >= fault.tries:
                raise DownError(f"{fault} ({done} tries)") from None
            # Spread, so that runners that were refused together do not come back together.
            pause(max(fault.wait, FIRST_WAIT * 2 ** (done - 1) * random.uniform(0.75, 1.25)))
    raise AssertionError


def pause(seconds: float) -> None:
    stopped = threading.Event()
    with process.stoppable(stopped.set):
        stopped.wait(seconds)
