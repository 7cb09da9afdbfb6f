"""Start cases as child processes, as a user who is not root, and say how each one ended."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from probe import environment
from probe.causes import ending, error_lines
from probe.forkserver import Forked, Server
from probe.job import ROOT, Case

NOBODY = 65534
_NAMELESS = 54321  # no image has an account for it, as with `docker run --user`
_T = TypeVar("_T")
_R = TypeVar("_R")


def oom_kills() -> int:
    with contextlib.suppress(OSError):
        for line in Path("/proc/vmstat").read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0


def _is_full(folder: Path) -> bool:
    """A case then has nowhere to write why it failed. Some network disks give no size at all."""
    disk = os.statvfs(folder)
    return disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < 1 << 20


class Runner:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job
        self.notes: set[str] = set()
        self.data: dict[str, Any] = {}
        self.fault = ""  # the machine's, not the library's
        self.mistake = ""  # the user's
        self._children: set[int] = set()
        self._servers: dict[str, Server] = {}
        self._guard = threading.Lock()

    def stop(self) -> None:
        for pid in list(self._children):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)

    @cached_property  # late: the trial may hang, and must not keep us from ending with the host
    def _user(self) -> dict[str, Any]:
        """Only our own images promise to work for any user. Others get one trial of their own."""
        is_ours = self.job.get("ours")
        if os.getuid() != 0 or not (is_ours or self.job["check"] == "other-user"):
            return {}
        groups = os.getgroups() if self.job.get("gpu") else []  # AMD's devices belong to groups
        number = NOBODY if is_ours else _NAMELESS
        user: dict[str, Any] = {"user": number, "group": number, "extra_groups": groups}
        with contextlib.suppress(OSError):
            trial = [sys.executable, "-c", "import json"]
            if subprocess.run(trial, capture_output=True, check=False, **user).returncode == 0:
                return user
        if is_ours:
            self.notes.add("ran as root: this base's Python is closed to other users")
        return {}

    @property
    def drops_root(self) -> bool:
        return bool(self._user)

    def map(self, work: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
        with ThreadPoolExecutor(self.job["jobs"]) as pool:
            return list(pool.map(work, items))

    def run(
        self,
        name: str,
        target: str,
        *arguments: Any,
        arch: str | None = None,
        timeout: float | None = None,
        prepare: bool = True,
        home: bool = True,
        preimport: bool = False,
    ) -> Case:
        """Call `module:function(context, *arguments)` in a child. It may return any JSON.

        With `preimport`, the child may have the recipe's slow modules loaded already.
        """
        folder = self._folder()
        prepare = prepare and not self.job.get("gpu")  # a real device needs no stand-in
        pretended = arch or next(iter(self.job["archs"]), "")
        call = {"target": target, "arguments": arguments, "arch": pretended, "prepare": prepare}
        (folder / "call.json").write_text(json.dumps(call))
        limit = timeout or self.job["timeout"]
        started, kills = time.monotonic(), oom_kills()
        print(f"running {name}{f' for {arch}' if arch else ''}", file=sys.stderr, flush=True)
        env = self._environment(pretended, prepare, folder) | {"HOME": str(folder) if home else "/"}
        forked = None
        if preimport and self.job.get("ahead") and not self.job.get("gpu"):
            forked = self._server(pretended).fork(folder, {"HOME": env["HOME"]}, limit)
        status = self._wait(forked or self._start([str(folder)], folder, env), limit)
        output = (folder / "output").read_bytes()[-200_000:].decode(errors="replace")
        case = _result(folder, status, limit, output)
        self.notes.update(case.pop("notes", ()))
        if case["status"] == "failed" and oom_kills() > kills:
            self.fault = f"the machine ran out of memory during {name}"
        elif _is_full(folder) or (case["status"] == "failed" and "No space left" in output):
            self.fault = f"the disk filled up during {name}"
        print(f"{output}{name}: {case['status']} {case['reason']}", file=sys.stderr, flush=True)
        return {"name": name, "arch": arch, "seconds": round(time.monotonic() - started, 2), **case}

    def _environment(self, arch: str, prepare: bool, folder: Path) -> dict[str, str]:
        env = environment.case_environment(self.job, folder)
        if prepare:
            env |= environment.no_gpu_variables(self.job, arch)
            self.notes.update(f"used a stand-in for {name}" for name in environment.standin_names())
        return env

    def _folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="kmatrix-"))
        (folder / "output").touch()
        for path in (folder, folder / "output") if self._user else ():
            os.chown(path, self._user["user"], self._user["group"])
        return folder

    def _server(self, arch: str) -> Server:
        with self._guard:
            if arch not in self._servers:
                folder = self._folder()
                env = self._environment(arch, True, folder) | {"HOME": str(folder)}
                process = self._start(["--forkserver", *self.job["ahead"]], folder, env, piped=True)
                self._children.add(process.pid)
                self._servers[arch] = Server(process)
            return self._servers[arch]

    def _start(
        self, arguments: list[str], folder: Path, env: dict[str, str], *, piped: bool = False
    ) -> "subprocess.Popen[bytes]":
        with (folder / "output").open("wb") as output:
            return subprocess.Popen(
                [sys.executable, str(ROOT / "probe"), *arguments],
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else output,
                stderr=output,
                cwd=folder,
                env=env,
                start_new_session=True,
                **self._user,
            )

    def _wait(self, child: "subprocess.Popen[bytes] | Forked", limit: float) -> int | None:
        """The child's exit status, or None if it had to be stopped."""
        self._children.add(child.pid)
        try:
            return child.wait(limit)
        except subprocess.TimeoutExpired:
            child.send_signal(signal.SIGABRT)  # faulthandler then shows where it was
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(2)
            return None
        finally:
            self._children.discard(child.pid)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


def _result(folder: Path, status: int | None, limit: float, output: str) -> Case:
    case: Case = {}
    with contextlib.suppress(OSError, ValueError):
        case = json.loads((folder / "result.json").read_text())
    if case and (status == 0 or case["status"] == "failed"):
        return case
    reason = ending(status, limit) + (" as Python was shutting down" if case else "")
    return {"status": "failed", "reason": ": ".join(filter(None, [reason, error_lines(output)]))}
