"""Retry transient faults with exponential backoff, and then report that the server is down."""

import contextlib
import random
import threading
import time
from collections.abc import Callable
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import NoReturn, TypeVar

import tenacity

from kmatrix.errors import DownError
from kmatrix.host import process

_T = TypeVar("_T")
TRIES = 6
FIRST_WAIT = 0.5
LONGEST_WAIT = 60.0


class TransientError(Exception):
    """A fault that may go away if the request is sent again."""

    def __init__(
        self, message: str, *, tries: int | None = None, wait: float = 0, answered: bool = False
    ) -> None:
        super().__init__(message)
        self.tries = tries or TRIES  # how many attempts this kind of fault deserves in all
        self.wait = wait  # the seconds that the server asked for with Retry-After
        self.answered = answered  # whether there was an HTTP response


def is_transient(status: int) -> bool:
    """Return whether an HTTP status is worth another attempt."""
    return status in (408, 429) or (status >= 500 and status != 501)


def parse_retry_after(retry_after: str) -> float:
    """Return the seconds that a Retry-After header asks for, as a number or as a date."""
    with contextlib.suppress(ValueError, OverflowError):
        if retry_after.strip().isdecimal():
            return float(retry_after)
        date = parsedate_to_datetime(retry_after)
        # One of HTTP's formats names no time zone, and means UTC too.
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    return 0.0


def retrying(work: Callable[[], _T]) -> _T:
    """Call `work` until it raises no TransientError. Raise DownError when the tries run out."""
    policy = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(TransientError),
        stop=_should_stop,
        wait=_backoff,
        sleep=pause,
        retry_error_callback=_give_up,
    )
    return policy(work)


def _last_fault(state: tenacity.RetryCallState) -> TransientError:
    fault = state.outcome.exception() if state.outcome else None
    assert isinstance(fault, TransientError)
    return fault


def _should_stop(state: tenacity.RetryCallState) -> bool:
    fault = _last_fault(state)
    return fault.wait > LONGEST_WAIT or state.attempt_number >= fault.tries


def _backoff(state: tenacity.RetryCallState) -> float:
    """Return a wait that doubles with each attempt, and is no shorter than Retry-After."""
    # With jitter, runners that were refused together do not come back together.
    jitter = random.uniform(0.75, 1.25)
    doubling = tenacity.wait_exponential(multiplier=FIRST_WAIT * jitter)
    return max(_last_fault(state).wait, doubling(state))


def _give_up(state: tenacity.RetryCallState) -> NoReturn:
    fault = _last_fault(state)
    if fault.wait > LONGEST_WAIT:
        raise DownError(str(fault), hint=f"it asks for {fault.wait:.0f} s of rest") from None
    raise DownError(f"{fault} ({state.attempt_number} tries)") from None


def pause(seconds: float) -> None:
    """Sleep in a way that Ctrl-C ends at once, also in a worker thread."""
    stopped = threading.Event()
    with process.stoppable(stopped.set):
        stopped.wait(seconds)
