"""The errors that reach a user, each with its exit status.

This file also runs inside images, so it may import only the standard library.
"""

import difflib
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

# Only the main thread receives Ctrl-C. It sets this event to stop the others.
interrupted = threading.Event()


class KmatrixError(Exception):
    """The root of all our errors. The message gives place and cause, the hint what to do next."""

    exit_status = 1

    def __init__(self, message: str, *, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n  hint: {self.hint}" if self.hint else self.message


class BuildError(KmatrixError):
    """A build step failed through the cell's own fault, so the cell counts as failed."""

    def __init__(self, message: str, *, hint: str = "", log: Path | None = None) -> None:
        super().__init__(message, hint=hint)
        self.log = log
        self.shell = ""  # a command that opens a shell where it failed


class InputError(KmatrixError):
    """Something that the user wrote or asked for is invalid."""

    exit_status = 2


class MachineError(KmatrixError):
    """The daemon, disk, memory or network stopped the work. No cell is to blame."""

    exit_status = 3


class UnreachableError(MachineError):
    """An image or a repository cannot be reached from here, so its cells are skipped."""


class AbsentError(InputError):
    """A registry answered that the repository, tag or blob does not exist."""


class DeniedError(UnreachableError):
    """A registry wants credentials that we lack, so we cannot tell what it has."""


class DownError(UnreachableError):
    """A registry gave no usable answer, even after retries."""


def check_interrupt() -> None:
    """Raise KeyboardInterrupt in this thread if the run has been interrupted."""
    if interrupted.is_set():
        raise KeyboardInterrupt


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Add `path` to an OSError that names no file, such as the one for a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename and not isinstance(error, ConnectionError):
            error.filename = str(path)
        raise


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a hint for an unknown name: the closest known name, or else a list of them."""
    choices = sorted(known)
    close = difflib.get_close_matches(word, choices, n=1)
    if close:
        return f"did you mean {close[0]!r}?"
    return f"choose from: {', '.join(choices[:30])}" if choices else "none is defined"
