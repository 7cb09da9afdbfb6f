"""Import a recipe's slow modules once, and start each case as a fork of that process.

The runner writes one line for each case to the server's input, and reads back a process id. That
process is the case's monitor: it leads a new process group, forks the case, and writes the case's
exit status to a file, since the runner can wait only for its own children.
"""

import contextlib
import gc
import importlib
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from probe import child
from probe.forks import fork

_POLL_SECONDS = 0.01


@dataclass
class ForkedCase:
    """A case that the server started, with the members of `Popen` that the runner uses."""

    pid: int  # the monitor's, and so the process group's
    folder: Path

    def send_signal(self, number: int) -> None:
        """Send a signal to the case and its monitor."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def wait(self, timeout: float) -> int:
        """Return the case's exit status, or raise TimeoutExpired."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            # Looked up first, or the monitor could write the file and exit between the two steps.
            is_gone = not Path(f"/proc/{self.pid}").exists()
            with contextlib.suppress(OSError, ValueError):
                return int((self.folder / "status").read_text())
            if is_gone:
                return -signal.SIGKILL
        raise subprocess.TimeoutExpired("case", timeout)


class ForkServer:
    """The runner's connection to a process that runs `serve`. Threads may share it."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process
        self._lock = threading.Lock()
        self._is_broken = False

    def wait_until_ready(self, limit: float) -> None:
        """Wait until the modules are imported, or give the server up after `limit` seconds."""
        replies = self._process.stdout
        assert replies
        if not (select.select([replies], [], [], limit)[0] and replies.readline()):
            self._is_broken = True
            self._process.kill()

    def start_case(self, folder: Path, env: dict[str, str], limit: float) -> ForkedCase | None:
        """Start the case that `folder` describes, with `env` added to the server's environment.

        Returns None if the server has died or does not reply in `limit` seconds, as when a module
        does not load. The case then needs a process of its own, where it meets that failure itself.
        """
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        with self._lock:
            if self._is_broken:
                return None
            with contextlib.suppress(OSError, ValueError):
                os.write(requests.fileno(), json.dumps([str(folder), env]).encode() + b"\n")
                if select.select([replies], [], [], limit)[0]:
                    return ForkedCase(int(replies.readline()), folder)
            self._is_broken = True
            self._process.kill()
            return None


def serve(modules: list[str]) -> None:
    """Import the modules, and then start a case for each line of input. Exits when that ends."""
    # The protocol moves off the standard streams, which a module may read or print to.
    requests, replies = os.fdopen(os.dup(0)), os.dup(1)
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    _preimport(modules)
    os.write(replies, b"ready\n")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that a monitor leaves no zombie
    for line in requests:
        folder, env = json.loads(line)
        pid = fork(partial(_monitor, Path(folder), env))
        # The monitor does this too. Whichever is first, the group exists before the reply.
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        os.write(replies, b"%d\n" % pid)
    os._exit(0)


def _preimport(modules: list[str]) -> None:
    gc.disable()
    for name in modules:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(name)
    gc.freeze()  # or each fork's first collection copies the whole heap
    gc.enable()


def _monitor(folder: Path, env: dict[str, str]) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _, wait_status = os.waitpid(fork(partial(_run_case, folder, env)), 0)
    # Renamed into place, so that the runner never reads half of it.
    draft = folder / "status.part"
    draft.write_text(str(os.waitstatus_to_exitcode(wait_status)))
    draft.rename(folder / "status")


def _run_case(folder: Path, env: dict[str, str]) -> None:
    """Give this process what the runner gives a new one, and run the case."""
    output = os.open(folder / "output", os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    os.chdir(folder)
    os.environ.update(env)
    child.main(folder)
    sys.stderr.flush()
