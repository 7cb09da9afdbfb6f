"""Change interpreter-wide settings for as long as any thread is inside a check."""

import gc
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_lock = threading.Lock()
_restore = ExitStack()
_inside: set[object] = set()


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the parser's warnings, and pause the garbage collector.

    Collecting while syntax trees are built would double the time of a check. The first thread to
    enter changes the settings, and the last to leave restores them.
    """
    ticket = object()
    with _lock:
        if not _inside:
            _restore.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", module="<unknown>")
            if gc.isenabled():
                gc.disable()
                _restore.callback(_resume_collection)
        _inside.add(ticket)
    try:
        yield
    finally:
        with _lock:
            _inside.remove(ticket)
            if not _inside:
                _restore.close()


def _resume_collection() -> None:
    """Enable the garbage collector without making it traverse all that the check allocated."""
    # Freezing and unfreezing moves every object to the oldest generation. It is skipped if the
    # caller has frozen objects of its own, which must stay frozen.
    if not gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()
    gc.enable()
