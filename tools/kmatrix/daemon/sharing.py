"""Keep `clean` away from a daemon that another kmatrix is building on, whatever its store.

Runs with different stores share the daemon's bases and build cache. They meet at a lock file in the
folder for temporary files, so this works between the processes of one machine.
"""

import fcntl
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kmatrix.daemon.client import Daemon
from kmatrix.errors import MachineError
from kmatrix.store import digest, try_lock, wait_for_lock

_joined: weakref.WeakSet[Daemon] = weakref.WeakSet()


def join(daemon: Daemon) -> None:
    """Wait for any `clean` to end, and keep out new ones for as long as this connection lives."""
    if daemon in _joined:
        return
    with suppress(OSError):  # a machine with no writable temporary folder can still build
        file = _open(daemon)
        weakref.finalize(daemon, os.close, file)
        wait_for_lock(file, fcntl.LOCK_SH)
        _joined.add(daemon)


@contextmanager
def alone(daemon: Daemon) -> Iterator[None]:
    """Hold the daemon: raise if another run has joined it, and make new runs wait."""
    try:
        file = _open(daemon)
    except OSError:  # the disk is too full for the file, so no run can be holding it
        yield
        return
    try:
        if not try_lock(file):
            message = "another kmatrix is using this Docker daemon"
            raise MachineError(message, hint="run this again when it has ended")
        yield
    finally:
        os.close(file)


def _open(daemon: Daemon) -> int:
    """Open the daemon's lock file. Reading is enough for a lock, so all users can share one."""
    path = f"{tempfile.gettempdir()}/kmatrix-{digest(daemon.info['ID'])[:12]}.lock"
    try:
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except FileNotFoundError:  # Linux refuses O_CREAT for another user's file in /tmp
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_CREAT, 0o644)
