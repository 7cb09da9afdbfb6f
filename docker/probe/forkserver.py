"""Import a recipe's slow modules once, and start each case as a fork of that process."""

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
from pathlib import Path

from probe import child


@dataclass
class Forked:
    """What the runner uses of a Popen. `pid` leads the case's process group."""

    pid: int
    folder: Path

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def wait(self, timeout: float) -> int:
        end = time.monotonic() + timeout
        while time.monotonic() < end:
            time.sleep(0.01)
            is_gone = not Path(f"/proc/{self.pid}").exists()
            with contextlib.suppress(OSError, ValueError):
                return int((self.folder / "status").read_text())
            if is_gone:
                return -signal.SIGKILL
        raise subprocess.TimeoutExpired("case", timeout)


class Server:
    """The runner's side of a process that runs `serve`."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process, self._turn, self._works = process, threading.Lock(), True

    def fork(self, folder: Path, env: dict[str, str], limit: float) -> Forked | None:
        """None if the modules do not load: the case then finds that out in a process of its own."""
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        with self._turn:
            if self._works:
                with contextlib.suppress(OSError, ValueError):
                    os.write(requests.fileno(), json.dumps([str(folder), env]).encode() + b"\n")
                    if select.select([answers], [], [], limit)[0]:
                        return Forked(int(answers.readline()), folder)
                self._works = False
                self._process.kill()
        return None


def serve(modules: list[str]) -> None:
    """Until its input ends. For each line, it answers with a process id."""
    requests, answers = os.fdopen(os.dup(0)), os.dup(1)
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    gc.disable()
    for name in modules:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(name)
    gc.freeze()  # or each fork's first collection copies the whole heap
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in requests:
        folder, env = json.loads(line)
        if not (pid := os.fork()):
            try:
                os.setpgid(0, 0)
                _watch(Path(folder), env)
            finally:
                os._exit(1)
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        os.write(answers, b"%d\n" % pid)
    os._exit(0)


def _watch(folder: Path, env: dict[str, str]) -> None:
    """Only a parent learns how a process ended, so each case has one that writes it down."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if case := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(case, 0)[1])
        (folder / "ended").write_text(str(status))
        (folder / "ended").rename(folder / "status")
        return
    output = os.open(folder / "output", os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    os.chdir(folder)
    os.environ.update(env)
    child.main(folder)
    sys.stderr.flush()
    os._exit(0)
