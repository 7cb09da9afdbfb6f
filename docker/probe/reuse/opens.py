"""Log each file that is opened in some folders, by any process and in any language."""

import ctypes
import os
import select
import struct
import threading
from collections.abc import Iterable
from contextlib import suppress

# From <sys/inotify.h>. A file that is moved away may be opened where we do not look.
_OPENED, _MOVED_FROM, _OVERFLOW, _IS_FOLDER = 0x20, 0x40, 0x4000, 0x40000000
_EVENT = struct.Struct("iIII")  # the watch, the mask, a cookie, and the length of the name
_PAUSE_SECONDS = 0.02  # between reads, so that we do not wake for every file


class OpenLog:
    """The paths that have been opened, in order. inotify does not say by whom.

    Attributes:
        is_complete: False once the kernel has dropped an event.
    """

    def __init__(self, folders: Iterable[str]) -> None:
        """Start to log. Raises OSError if the kernel refuses, as it does past its limits."""
        libc = ctypes.CDLL(None, use_errno=True)
        self._events = _checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._folders: dict[int, str] = {}
        for folder in folders:
            watch = libc.inotify_add_watch(self._events, os.fsencode(folder), _OPENED | _MOVED_FROM)
            self._folders[_checked(watch)] = folder.rstrip("/")
        self._paths: list[str] = []
        self._lock = threading.Lock()
        self.is_complete = True
        threading.Thread(target=self._keep_up, daemon=True).start()

    def position(self) -> int:
        """Return the place in the log that follows all that has been opened until now."""
        with self._lock:
            with suppress(BlockingIOError):
                while True:
                    self._add(os.read(self._events, 1 << 16))
            return len(self._paths)

    def since(self, position: int) -> set[str]:
        """Return the paths that have been opened from a position on."""
        return set(self._paths[position : self.position()])

    def _keep_up(self) -> None:
        pause = threading.Event()
        while not pause.wait(_PAUSE_SECONDS):
            select.select([self._events], [], [])
            self.position()

    def _add(self, events: bytes) -> None:
        offset = 0
        while offset < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, offset)
            offset += _EVENT.size + length
            name = os.fsdecode(events[offset - length : offset].rstrip(b"\0"))
            if mask & _OVERFLOW:
                self.is_complete = False
            elif name and not mask & _IS_FOLDER:
                self._paths.append(f"{self._folders[watch]}/{name}")


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"inotify: {os.strerror(ctypes.get_errno())}")
    return result
