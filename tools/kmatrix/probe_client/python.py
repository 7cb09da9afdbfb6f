"""A Python of this host's as a site for the probe, for pods and clusters with no Docker."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from kmatrix.errors import MachineError
from kmatrix.host import gpus, process
from kmatrix.host.log import Log
from kmatrix.host.machine import cores
from kmatrix.probe_client.protocol import Launch, Wanted
from kmatrix.store import Store


@dataclass(frozen=True)
class _Child:
    input: IO[bytes]
    output: IO[bytes]
    relay: threading.Thread
    timeout: float
    late: threading.Event = field(default_factory=threading.Event)

    def send(self, line: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # the next read says what happened
            self.input.write(line + b"\n")
            self.input.flush()

    def read(self) -> bytes | None:
        if line := self.output.readline():
            return line
        if self.late.is_set():
            raise TimeoutError(f"no answer in {self.timeout:.0f} s")
        self.relay.join(5)
        return None

    def fetch(self, folder: str, target: Path) -> None:
        _copy(Path(folder), target, lambda *_: True)


@dataclass(frozen=True)
class Python:
    program: str
    store: Store

    @property
    def probe_settings(self) -> dict[str, Any]:
        return {"jobs": cores(), "workdir": str(Path.cwd()), "ours": False, "disposable": False}

    def gpus(self) -> list[gpus.Gpu]:
        return gpus.detect()

    @contextlib.contextmanager
    def start(self, launch: Launch, log: Log) -> Iterator[_Child]:
        # In the store, since a cache of compiled kernels may not fit a pod's /tmp, or run from it.
        with self.store.scratch() as folder:
            for name, content in launch.files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
                (folder / name).chmod(0o755)
            command = [self.program, *launch.flags, str(folder / "probe"), *launch.arguments]
            with self._running(command, tempfile.mkdtemp(dir=folder)) as child:
                assert child.stdin and child.stdout and child.stderr
                relay = threading.Thread(target=_relay, args=[child.stderr, log], daemon=True)
                relay.start()
                channel = _Child(child.stdin, child.stdout, relay, launch.timeout)
                timer = threading.Timer(launch.timeout, _give_up, [channel, child])
                timer.daemon = True
                timer.start()
                try:
                    yield channel
                finally:
                    timer.cancel()
                    _end(child)
                    relay.join(5)

    @contextlib.contextmanager
    def _running(self, command: list[str], scratch: str) -> Iterator["subprocess.Popen[bytes]"]:
        env = os.environ | {"TMPDIR": scratch}
        if paths := env.get("PYTHONPATH"):  # cases start in folders of their own
            env["PYTHONPATH"] = ":".join(str(Path(each).absolute()) for each in paths.split(":"))
        pipe = subprocess.PIPE
        try:
            child = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True
            )
        except OSError as error:
            raise MachineError(f"cannot run {self.program}: {error.strerror}") from error
        with process.stoppable(lambda: _end(child)):
            yield child

    def copy_out(self, paths: Sequence[str], target: Path, wanted: Wanted) -> None:
        for path in map(Path, paths):
            _copy(path, target / path.name, wanted)


def _copy(source: Path, target: Path, wanted: Wanted) -> None:
    for file in source.rglob("*") if source.is_dir() else [source]:
        name = file.relative_to(source)
        if file.is_file() and wanted(str(source), str(source.name / name)):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target / name)


def _relay(errors: IO[bytes], log: Log) -> None:
    with contextlib.suppress(ValueError):  # the log was closed: a stray process kept the pipe
        for line in errors:
            log.write(line.decode(errors="replace").rstrip("\n"))


def _give_up(channel: _Child, child: "subprocess.Popen[bytes]") -> None:
    channel.late.set()
    _end(child)


def _end(child: "subprocess.Popen[bytes]") -> None:
    """Closing its input makes it stop its own children first."""
    assert child.stdin
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        child.stdin.close()
        child.wait(10)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
