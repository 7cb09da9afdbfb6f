"""Run child processes without a shell, with time limits, so that Ctrl-C can stop them all."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from kmatrix.errors import MachineError, interrupted
from kmatrix.errors import check_interrupt as check_interrupt

_T = TypeVar("_T")
_EXTERNAL_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)
_STAT_PARENT, _STAT_USER_TIME = 1, 11  # positions in what _stat_fields returns
_IDLE_SAMPLES = 4  # a child is idle after this many samples in a row show no activity
_stop_callbacks: set[Callable[[], None]] = set()


@dataclass(frozen=True)
class Finished:
    """The exit status and output of a process that has ended."""

    status: int
    stdout: bytes
    stderr: str
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        """Return whether the process exited with status 0."""
        return self.status == 0

    @property
    def text(self) -> str:
        """Return stdout as text, without surrounding whitespace."""
        return os.fsdecode(self.stdout).strip()


def interrupt() -> None:
    """Stop everything that any thread is waiting for, and refuse to start anything more."""
    interrupted.set()
    for stop in list(_stop_callbacks):
        stop()


@contextlib.contextmanager
def stoppable(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` if the run is interrupted during the block, or if the block raises."""
    _stop_callbacks.add(stop)
    try:
        check_interrupt()
        yield
        check_interrupt()
    except BaseException:
        stop()
        raise
    finally:
        _stop_callbacks.discard(stop)


def abandonable(work: Callable[[], _T]) -> _T:
    """Run `work` in a thread and return its result, but stop waiting on Ctrl-C.

    This is for network calls that cannot be cancelled. The thread is left behind.
    """
    results: list[_T] = []
    errors: list[BaseException] = []
    ended = threading.Event()

    def attempt() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        ended.set()

    with stoppable(ended.set):
        threading.Thread(target=attempt, daemon=True).start()
        ended.wait()
    if errors:
        raise errors[0]
    return results[0]


class _Reaper:
    """Kills our children and their descendants when we exit, even after `kill -9`.

    Left running, a git would go on writing to the store, and a build could move a tag hours later.
    The reaper is a shell in its own session. We send it the list of live children at each change,
    and it kills the last list when its stdin closes.
    """

    _SCRIPT = """
        tree() {
            echo $1
            for each in $(grep -l "^PPid:[[:space:]]*$1\\$" /proc/[0-9]*/status | cut -d/ -f3); do
                tree $each
            done
        }
        while read -r line; do live=$line; done
        for pid in $live; do kill $(tree $pid); done
    """

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._live: set[int] = set()
        self._shell: subprocess.Popen[bytes] | None = None

    def track(self, pid: int, *, is_live: bool) -> None:
        """Tell the reaper that a child has started or ended. The first call starts the shell."""
        with self._guard, contextlib.suppress(OSError):
            if is_live:
                self._live.add(pid)
            else:
                self._live.discard(pid)
            self._shell = self._shell or subprocess.Popen(
                ["/bin/sh", "-c", self._SCRIPT],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={"PATH": os.defpath},
                start_new_session=True,
            )
            assert self._shell.stdin
            os.write(self._shell.stdin.fileno(), f"{' '.join(map(str, self._live))}\n".encode())


_reaper = _Reaper()


def _stat_fields(folder: Path) -> list[bytes]:
    """Return the fields of /proc/PID/stat after the command's name, which may contain spaces."""
    return (folder / "stat").read_bytes().rpartition(b")")[2].split()


def _descendants(pid: int) -> list[int]:
    """Return the ids of a process's children, their children, and so on."""
    children: dict[int, list[int]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):  # the process may have just ended
            parent = int(_stat_fields(folder)[_STAT_PARENT])
            children.setdefault(parent, []).append(int(folder.name))
    found = children.pop(pid, [])
    for descendant in found:  # the list grows as we go
        found += children.pop(descendant, [])
    return found


def _stop(child: "subprocess.Popen[bytes]") -> None:
    """Stop a child with ever stronger signals, and then its descendants.

    A helper such as git's ssh would otherwise hold the child's pipes open and keep us waiting.
    """
    helpers = _descendants(child.pid) if child.poll() is None else []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        child.send_signal(number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(2)
            break
    for pid in helpers:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGTERM)


@contextlib.contextmanager
def _started(
    command: Sequence[str], env: Mapping[str, str | None], cwd: Path | None, stderr: int
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a child that is stopped on an interrupt, on an exception, and if we are killed."""
    variables = {name: value for name, value in {**os.environ, **env}.items() if value is not None}
    pipe = subprocess.PIPE
    try:
        child = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=stderr, env=variables, cwd=cwd
        )
    except OSError as error:
        message = f"cannot run {command[0]}: {error.strerror}"
        raise MachineError(message, hint="`kmatrix doctor` says what this host lacks") from error
    try:
        with child, stoppable(lambda: _stop(child)):
            _reaper.track(child.pid, is_live=True)
            yield child
    finally:
        _reaper.track(child.pid, is_live=False)


def _activity(pid: int) -> list[bytes] | None:
    """Return counters that change when a process or its descendants read, write or compute.

    Return None if they cannot be read.
    """
    counters = []
    try:
        for member in (pid, *_descendants(pid)):
            folder = Path("/proc", str(member))
            counters.append(_stat_fields(folder)[_STAT_USER_TIME])
            counters.append((folder / "io").read_bytes())
    except OSError:
        return None
    return counters


@contextlib.contextmanager
def _stopped_if_idle(
    child: "subprocess.Popen[bytes]", seconds: float | None
) -> Iterator[threading.Event]:
    """Stop the child if it does nothing for `seconds`. Yield an event that is set in that case."""
    ended, stalled = threading.Event(), threading.Event()

    def watch(pause: float) -> None:
        previous = None
        idle_samples = 0
        while idle_samples < _IDLE_SAMPLES:
            if ended.wait(pause):
                return
            current = _activity(child.pid)
            if current and current == previous:
                idle_samples += 1
            else:
                idle_samples = 0
            previous = current
        stalled.set()
        _stop(child)

    if seconds:
        threading.Thread(target=watch, args=[seconds / _IDLE_SAMPLES], daemon=True).start()
    try:
        yield stalled
    finally:
        ended.set()


def run(
    command: Sequence[str],
    *,
    timeout: float,
    env: Mapping[str, str | None] | None = None,
    cwd: Path | None = None,
    stdin: bytes = b"",
    idle: float | None = None,
) -> Finished:
    """Run a command and return its status and output.

    The command is stopped after `timeout` seconds, or once it has done nothing for `idle` seconds.
    `env` is added to our environment, and a value of None removes a variable.
    """
    with (
        _started(command, env or {}, cwd, subprocess.PIPE) as child,
        _stopped_if_idle(child, idle) as stalled,
    ):
        try:
            stdout, stderr = child.communicate(stdin, timeout)
        except subprocess.TimeoutExpired:
            _stop(child)
            return Finished(-1, b"", f"no answer in {timeout:.0f} s", timed_out=True)
    if stalled.is_set():
        return Finished(-1, b"", f"no answer in {idle:.0f} s", timed_out=True)
    # A terminal's Ctrl-C may reach the child before us. Its empty output is not a result.
    if -child.returncode in _EXTERNAL_SIGNALS:
        raise MachineError(f"{command[0]} was killed by {signal.Signals(-child.returncode).name}")
    return Finished(child.returncode, stdout, stderr.decode(errors="replace").strip())


def stream(
    command: Sequence[str],
    on_line: Callable[[str], None],
    *,
    timeout: float,
    env: Mapping[str, str | None] | None = None,
) -> int:
    """Run a command, pass each line of its output to `on_line`, and return its exit status."""
    with _started(command, env or {}, None, subprocess.STDOUT) as child:
        assert child.stdin and child.stdout
        child.stdin.close()
        timed_out = threading.Event()

        def give_up() -> None:
            # Set this first: a child that catches the signal exits with a status of its own.
            timed_out.set()
            _stop(child)

        timer = threading.Timer(timeout, give_up)
        timer.daemon = True
        timer.start()
        try:
            for line in child.stdout:
                on_line(line.decode(errors="replace").rstrip())
            status = child.wait()
            if timed_out.is_set() or status < 0:
                check_interrupt()
                raise MachineError(f"{command[0]} was killed, or passed its {timeout:.0f} s limit")
        finally:
            timer.cancel()
    return status
