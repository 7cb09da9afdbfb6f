"""Start cases as child processes, as a user who is not root, and say how each one ended."""

import contextlib
import json
import os
import pkgutil
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from probe import environment
from probe.causes import NOT_SIMULATED, describe_exit, error_lines
from probe.child import GPU_LOG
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
        self.from_host: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # the lines that it sends
        self.stored: Any = None  # a `reuse.cases.StoredCases`, if the job may reuse results
        self._process_groups: set[int] = set()
        self._servers: dict[str, ForkServer] = {}  # by arch
        self._servers_lock = threading.Lock()
        self._simulator: Any = None  # made for the first case that needs it
        self._simulator_lock = threading.Lock()

    @property
    def drops_root(self) -> bool:
        """Whether the probe is root and runs its cases as another user."""
        return bool(self._user)

    @property
    def can_drop_root(self) -> bool:
        """Whether the probe is root, and a case with `other_user` runs as another user."""
        return bool(self._other_user)

    def map(self, work: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
        """Return `work(item)` for each item, with as many at once as the job allows."""
        with ThreadPoolExecutor(self.job["jobs"]) as pool:
            return list(pool.map(work, items))

    def run_or_reuse(self, name: str, target: str, *arguments: Any, **options: Any) -> Case:
        """Do as `run` does, unless the store has a result from the same inputs.

        That one has `reused` set. So no other case may need any file that this one writes.
        """
        if not self.stored:
            return self.run(name, target, *arguments, **options)
        call = [name, target, arguments, options, self._user]
        run = partial(self._run, name, target, *arguments, **options)
        case: Case = self.stored.result(call, run)
        if case.get("reused"):
            _log(f"{name}: reused, since nothing that it read has changed")
        self.notes.update(case.pop("notes", ()))
        return case

    def run(self, name: str, target: str, *arguments: Any, **options: Any) -> Case:
        """Run one case in a child process, and return its result. `_run` lists the options."""
        case = self._run(name, target, *arguments, **options)
        self.notes.update(case.pop("notes", ()))
        return case

    def _run(
        self,
        name: str,
        target: str,
        *arguments: Any,
        arch: str | None = None,
        timeout: float | None = None,
        prepare: bool = True,
        home: bool = True,
        preimport: bool = False,
        simulate: bool = False,
        devices: int = 1,
        other_user: bool = False,
        variables: Mapping[str, str] | None = None,
    ) -> Case:
        """Run one case, and return its result with its `notes`.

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
            simulate: Whether the case runs on a simulated GPU, with the context's `gpu_log` as
                its log. Judging that log is left to the case. If the GPU cannot be simulated
                here, the case is skipped with the reason.
            devices: How many simulated GPUs it sees.
            other_user: Whether root is dropped even in an image that kmatrix did not build.
            variables: More environment variables for the case.
        """
        has_gpu = simulate or bool(self.job.get("gpu"))
        prepare = prepare and not has_gpu
        seen_arch = arch or next(iter(self.job["archs"]), "")
        limit = timeout or self.job["timeout"]
        user = self._other_user if other_user else self._user
        folder = _new_folder(user)
        call = {"target": target, "arguments": arguments, "arch": seen_arch, "prepare": prepare}
        (folder / "call.json").write_text(json.dumps(call))

        started, earlier_oom_kills = time.monotonic(), _count_oom_kills()
        _log(f"running {name} for {arch}" if arch else f"running {name}")
        own_variables = {"HOME": str(folder) if home else "/", **(variables or {})}
        env = self._environment(seen_arch, folder, prepare=prepare, simulate=simulate)
        env |= own_variables
        if simulate:
            try:
                env |= self._simulation(seen_arch, folder / GPU_LOG, devices)
            except unittest.SkipTest as reason:
                skip = {"status": "skipped", "reason": str(reason), "cause": NOT_SIMULATED}
                return {"name": name, "arch": arch, **skip}
        forked = None
        if preimport and self.job.get("ahead") and not has_gpu and user == self._user:
            forked = self._server(seen_arch, limit).start_case(folder, own_variables, limit)
        status = self._wait(forked or _start([str(folder)], folder, env, user), limit)

        output = (folder / "output").read_bytes()[-_MAX_OUTPUT_BYTES:].decode(errors="replace")
        case = _read_result(folder, status, limit, output)
        standins = environment.standin_names(self.job) if prepare else []
        case["notes"] = [*case.get("notes", ()), *(f"used a stand-in for {n}" for n in standins)]
        has_failed = case["status"] == "failed"
        if has_failed and _count_oom_kills() > earlier_oom_kills:
            self.fault = f"the machine ran out of memory during {name}"
        elif _is_disk_full(folder) or (has_failed and "No space left" in output):
            self.fault = f"the disk filled up during {name}"
        _log(f"{output}{name}: {case['status']} {case['reason']}")
        return {"name": name, "arch": arch, "seconds": round(time.monotonic() - started, 2), **case}

    def start_service(self, flag: str) -> "subprocess.Popen[bytes]":
        """Start the probe with a flag, as the cases' user, and with pipes for input and output."""
        folder = _new_folder(self._user)
        env = self._environment("", folder, prepare=False)
        process = _start([flag], folder, env, self._user, piped=True)
        self._process_groups.add(process.pid)
        return process

    def stop(self) -> None:
        """Kill every case and fork server, with the processes that they started."""
        for group in list(self._process_groups):
            _kill_group(group)

    @property
    def _user(self) -> dict[str, Any]:
        """The arguments of `Popen` that choose a case's user. They are empty for our own.

        Only kmatrix's own images promise to work for any user. In another image, root is dropped
        only for the `other-user` check and for a case that asks for it.
        """
        return self._other_user if self.job.get("ours") or self.job["check"] == "other-user" else {}

    # Not computed in __init__: it may hang, and by now a thread ends the probe with the host.
    @cached_property
    def _other_user(self) -> dict[str, Any]:
        """The arguments of `Popen` that drop root. They are empty if that cannot be done."""
        if os.getuid() != 0:
            return {}
        is_ours = self.job.get("ours")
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

    def _environment(
        self, arch: str, folder: Path, *, prepare: bool, simulate: bool = False
    ) -> dict[str, str]:
        env = environment.case_environment(self.job, folder, simulated=simulate)
        if prepare:
            env |= environment.no_gpu_variables(self.job, arch)
        return env

    def _simulation(self, arch: str, log: Path, devices: int) -> dict[str, str]:
        """Return the variables that put a case on simulated GPUs, or raise SkipTest."""
        with self._simulator_lock:
            if self._simulator is None:
                # By name, since only the checks that simulate a GPU are sent these files.
                self._simulator = pkgutil.resolve_name("probe.simulator:Simulator")(self)
            return dict(self._simulator.variables(arch, log, devices))

    def _server(self, arch: str, limit: float) -> ForkServer:
        """Return the fork server for an arch. Modules may read the arch as they load."""
        with self._servers_lock:
            if arch not in self._servers:
                folder = _new_folder(self._user)
                env = self._environment(arch, folder, prepare=True) | {"HOME": str(folder)}
                arguments = ["--forkserver", *self.job["ahead"]]
                with self.stored.inherited() if self.stored else contextlib.nullcontext():
                    process = _start(arguments, folder, env, self._user, piped=True)
                    self._process_groups.add(process.pid)
                    self._servers[arch] = ForkServer(process)
                    self._servers[arch].wait_until_ready(limit)
            return self._servers[arch]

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


def _new_folder(user: dict[str, Any]) -> Path:
    """Create a child's working folder and its output file, both owned by the child's user."""
    folder = Path(tempfile.mkdtemp(prefix="kmatrix-"))
    (folder / "output").touch()
    if user:
        for path in (folder, folder / "output"):
            os.chown(path, user["user"], user["group"])
    return folder


def _start(
    arguments: list[str],
    folder: Path,
    env: dict[str, str],
    user: dict[str, Any],
    *,
    piped: bool = False,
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
            **user,
        )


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
