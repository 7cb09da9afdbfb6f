"""Child processes: argument lists only, each with a time limit, all stoppable at once."""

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
_FROM_OUTSIDE = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)
_stoppers: set[Callable[[], None]] = set()


@dataclass(frozen=True)
class Finished:
    status: int
    stdout: bytes
    stderr: str
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def text(self) -> str:
        return os.fsdecode(self.stdout).strip()


def interrupt() -> None:
    """Stop all that any thread is waiting for, and start nothing more."""
    interrupted.set()
    for stop in list(_stoppers):
        stop()


@contextlib.contextmanager
def stoppable(stop: Callable[[], None]) -> Iterator[None]:
    _stoppers.add(stop)
    try:
        check_interrupt()
        yield
        check_interrupt()
    except BaseException:
        stop()
        raise
    finally:
        _stoppers.discard(stop)


def abandonable(work: Callable[[], _T]) -> _T:
    """For a wait on the network that nothing can cut short: Ctrl-C leaves it behind."""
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
    """A shell that outlives us even after `kill -9`, and then ends our children and theirs.

    Left alone, a git would write on into the store, and a build would move a tag hours later.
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

    def note(self, pid: int, *, is_live: bool) -> None:
        with self._guard, contextlib.suppress(OSError):
            (self._live.add if is_live else self._live.discard)(pid)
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


def _descendants(pid: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            parent = int((path / "stat").read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(path.name))
    found = children.pop(pid, [])
    for each in found:
        found += children.pop(each, [])
    return found


def _stop(child: "subprocess.Popen[bytes]") -> None:
    """With its helpers, such as git's ssh: they hold its pipes open, and us waiting."""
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
            _reaper.note(child.pid, is_live=True)
            yield child
    finally:
        _reaper.note(child.pid, is_live=False)


def _activity(pid: int) -> list[bytes] | None:
    """Changes whenever a process or its helpers read, write or compute. None if not known."""
    try:
        folders = [Path("/proc", str(each)) for each in (pid, *_descendants(pid))]
        ticks = ((each / "stat").read_bytes().rpartition(b")")[2].split()[11] for each in folders)
        return [*ticks, *((each / "io").read_bytes() for each in folders)]
    except OSError:
        return None


@contextlib.contextmanager
def _stopped_if_idle(
    child: "subprocess.Popen[bytes]", seconds: float | None
) -> Iterator[threading.Event]:
    ended, stalled = threading.Event(), threading.Event()

    def watch(pause: float) -> None:
        before, still = None, 0
        while still < 4:
            if ended.wait(pause):
                return
            now = _activity(child.pid)
            before, still = now, still + 1 if now and now == before else 0
        stalled.set()
        _stop(child)

    if seconds:
        threading.Thread(target=watch, args=[seconds / 4], daemon=True).start()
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
    """Run to the end, or until it does nothing for `idle` seconds. None removes a variable."""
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
    # A terminal's Ctrl-C may reach it before us, and its silence must not pass for an answer.
    if -child.returncode in _FROM_OUTSIDE:
        raise MachineError(f"{command[0]} was killed by {signal.Signals(-child.returncode).name}")
    return Finished(child.returncode, stdout, stderr.decode(errors="replace").strip())


def stream(
    command: Sequence[str],
    on_line: Callable[[str], None],
    *,
    timeout: float,
    env: Mapping[str, str | None] | None = None,
) -> int:
    """Run to the end, handing over each line of output as it comes."""
    with _started(command, env or {}, None, subprocess.STDOUT) as child:
        assert child.stdin and child.stdout
        child.stdin.close()
        late = threading.Event()

        def give_up() -> None:
            late.set()  # first: a child that catches the signal ends with a status of its own
            _stop(child)

        timer = threading.Timer(timeout, give_up)
        timer.daemon = True
        timer.start()
        try:
            for line in child.stdout:
                on_line(line.decode(errors="replace").rstrip())
            status = child.wait()
            if late.is_set() or status < 0:
                check_interrupt()
                raise MachineError(f"{command[0]} was killed, or passed its {timeout:.0f} s limit")
        finally:
            timer.cancel()
    return status
