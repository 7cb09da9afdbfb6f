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
from probe.causes import describe_exit, error_lines
from probe.forkserver import ForkedCase, ForkServer
from probe.job import ROOT, Case, Job

_NOBODY = 65534
_NAMELESS_USER = 54321  # no image has an account for it, as with `docker run --user`
_MAX_OUTPUT_BYTES = 200_000  # of one case; the end is kept
_T = TypeVar("_T")
_R = TypeVar("_R")


class Runner:
    """Runs the cases of one check, and collects the rest of the check's result."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.notes: set[str] = set()
        self.data: dict[str, Any] = {}
        self.fault = ""  # what went wrong with the machine; the host then records no result
        self.mistake = ""  # what is wrong with the user's input
        self._process_groups: set[int] = set()
        self._servers: dict[str, ForkServer] = {}  # by arch
        self._servers_lock = threading.Lock()

    @property
    def drops_root(self) -> bool:
        """Whether the probe is root and runs its cases as another user."""
        return bool(self._user)

    def map(self, work: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
        """Return `work(item)` for each item, with as many at once as the job allows."""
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
        """Run one case in a child process, and return its result.

        Args:
            name: The case's name in the result.
            target: `module:function`. It is called with a `Context` and the `arguments`, and may
                return any JSON, which becomes the result's `value`.
            arch: The arch that the result is about. A case with none sees the job's first.
            timeout: The limit in seconds, in place of the job's.
            prepare: Whether the case loads the library, and so needs stand-ins for a GPU.
            home: Whether the case gets a home folder that it can write to.
            preimport: Whether the case may be a fork of a process that has imported the modules
                that the recipe lists under `ahead`.
        """
        has_gpu = bool(self.job.get("gpu"))
        prepare = prepare and not has_gpu
        seen_arch = arch or next(iter(self.job["archs"]), "")
        limit = timeout or self.job["timeout"]
        folder = self._new_folder()
        call = {"target": target, "arguments": arguments, "arch": seen_arch, "prepare": prepare}
        (folder / "call.json").write_text(json.dumps(call))

        started, earlier_oom_kills = time.monotonic(), _count_oom_kills()
        _log(f"running {name} for {arch}" if arch else f"running {name}")
        home_variable = {"HOME": str(folder) if home else "/"}
        env = self._environment(seen_arch, folder, prepare=prepare) | home_variable
        forked = None
        if preimport and self.job.get("ahead") and not has_gpu:
            forked = self._server(seen_arch).start_case(folder, home_variable, limit)
        status = self._wait(forked or self._start([str(folder)], folder, env), limit)

        output = (folder / "output").read_bytes()[-_MAX_OUTPUT_BYTES:].decode(errors="replace")
        case = _read_result(folder, status, limit, output)
        self.notes.update(case.pop("notes", ()))
        has_failed = case["status"] == "failed"
        if has_failed and _count_oom_kills() > earlier_oom_kills:
            self.fault = f"the machine ran out of memory during {name}"
        elif _is_disk_full(folder) or (has_failed and "No space left" in output):
            self.fault = f"the disk filled up during {name}"
        _log(f"{output}{name}: {case['status']} {case['reason']}")
        return {"name": name, "arch": arch, "seconds": round(time.monotonic() - started, 2), **case}

    def stop(self) -> None:
        """Kill every case and fork server, with the processes that they started."""
        for group in list(self._process_groups):
            _kill_group(group)

    # Not computed in __init__: it may hang, and by now a thread ends the probe with the host.
    @cached_property
    def _user(self) -> dict[str, Any]:
        """The arguments of `Popen` that drop root. They are empty where cases keep our user.

        Only kmatrix's own images promise to work for any user. In another image, root is dropped
        only for the `other-user` check.
        """
        is_ours = self.job.get("ours")
        if os.getuid() != 0 or not (is_ours or self.job["check"] == "other-user"):
            return {}
        groups = os.getgroups() if self.job.get("gpu") else []  # AMD's devices belong to groups
        number = _NOBODY if is_ours else _NAMELESS_USER
        user: dict[str, Any] = {"user": number, "group": number, "extra_groups": groups}
        with contextlib.suppress(OSError):
            command = [sys.executable, "-c", "import json"]
            if subprocess.run(command, capture_output=True, check=False, **user).returncode == 0:
                return user
        if is_ours:
            self.notes.add("ran as root: this base's Python is closed to other users")
        return {}

    def _environment(self, arch: str, folder: Path, *, prepare: bool) -> dict[str, str]:
        env = environment.case_environment(self.job, folder)
        if prepare:
            env |= environment.no_gpu_variables(self.job, arch)
            self.notes.update(f"used a stand-in for {name}" for name in environment.standin_names())
        return env

    def _new_folder(self) -> Path:
        """Create a child's working folder and its output file, both owned by the child's user."""
        folder = Path(tempfile.mkdtemp(prefix="kmatrix-"))
        (folder / "output").touch()
        if self._user:
            for path in (folder, folder / "output"):
                os.chown(path, self._user["user"], self._user["group"])
        return folder

    def _server(self, arch: str) -> ForkServer:
        """Return the fork server for an arch. Modules may read the arch as they load."""
        with self._servers_lock:
            if arch not in self._servers:
                folder = self._new_folder()
                env = self._environment(arch, folder, prepare=True) | {"HOME": str(folder)}
                process = self._start(["--forkserver", *self.job["ahead"]], folder, env, piped=True)
                self._process_groups.add(process.pid)
                self._servers[arch] = ForkServer(process)
            return self._servers[arch]

    def _start(
        self, arguments: list[str], folder: Path, env: dict[str, str], *, piped: bool = False
    ) -> "subprocess.Popen[bytes]":
        """Start the probe again with these arguments, as the leader of a new process group."""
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

    def _wait(self, child: "subprocess.Popen[bytes] | ForkedCase", limit: float) -> int | None:
        """Return the child's exit status, or None if it passed its limit. Its group is killed."""
        self._process_groups.add(child.pid)
        try:
            return child.wait(limit)
        except subprocess.TimeoutExpired:
            child.send_signal(signal.SIGABRT)  # faulthandler then shows where it was
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(2)
            return None
        finally:
            self._process_groups.discard(child.pid)
            _kill_group(child.pid)


def _read_result(folder: Path, status: int | None, limit: float, output: str) -> Case:
    """Return the result that a child wrote, or a failure if it wrote none or then ended badly."""
    case: Case = {}
    with contextlib.suppress(OSError, ValueError):
        case = json.loads((folder / "result.json").read_text())
    if case and (status == 0 or case["status"] == "failed"):
        return case
    reason = describe_exit(status, limit)
    if case:
        reason += " as Python was shutting down"
    if complaint := error_lines(output):
        reason += f": {complaint}"
    return {"status": "failed", "reason": reason}


def _kill_group(group: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def _log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _count_oom_kills() -> int:
    """Return how many processes the kernel has killed for lack of memory since it started."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/vmstat").read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0


def _is_disk_full(folder: Path) -> bool:
    """Return whether less than 1 MiB is free. A case then cannot even write why it failed."""
    disk = os.statvfs(folder)
    has_size = disk.f_blocks > 0  # some network disks report none
    return has_size and disk.f_bavail * disk.f_frsize < 1 << 20
