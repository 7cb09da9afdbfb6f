"""Start the engine, send it requests and stop it. `serve`, `warm` and a fill all do so."""

import importlib
import json
import os
import secrets
import shlex
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from probe.child import Context
from probe.compilers.pool import CompilePool
from probe.job import RECIPE, Job
from probe.serve import libraries, patches, workload
from probe.serve.activity import Activity
from probe.serve.ahead import compiling_ahead
from probe.serve.api import Limits, Start
from probe.serve.client import Client, free_port
from probe.serve.failure import Failure, explain
from probe.serve.output import Output
from probe.serve.process import EngineProcess
from probe.serve.report import report
from probe.serve.session import EngineFailed, Session

_KERNEL_RESULTS = RECIPE / "simulated.py"
_RENAMING = RECIPE / "renamed.py"
_SHORTCUTS = RECIPE / "hurried.py"
_SERVER_DEFAULTS = {
    "PHASES": {},
    "SECONDHAND": "(?!)",
    "REFUSAL": "(?!)",
    "ENV": {},
    "NOTE": "",
    "OPTIONS": {},
    "keyed_variables": lambda caches: [],
    "why_renamed": lambda name, env: "",
}
# Loopback is all that a check has, and engines would wait for more.
_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "no_proxy": "127.0.0.1,localhost",
}


@dataclass(frozen=True)
class Run:
    """What differs from one kind of run to another."""

    cache_root: Path  # each cache is a folder of its name below this one
    variables: Mapping[str, str]  # they win over all others
    steps: Callable[[Limits], list[workload.Step]] = workload.sweep
    patches: Sequence[Path] = ()  # files for the engine's processes, as patches.py describes
    launcher: Sequence[str] = ()  # the words before the engine's command
    defer_below: Sequence[Path] = ()  # the folders where a cubin may be a stand-in until the end


@dataclass(frozen=True)
class Served:
    """How a run went."""

    report: dict[str, Any]  # as report.py makes it; a caller may add to its cases, notes and data
    activity: Activity
    failure: Failure | None


def run_engine(context: Context, log: Path, run: Run) -> Served:
    """Run the engine with its output in `log`. It has been stopped when this returns."""
    job, server = context.job, load_server()
    model, workdir = job["model"], context.scratch / "work"
    start = Start(_place_model(model, workdir), model["args"], free_port(), secrets.token_hex(8))
    command = [*run.launcher, *server.command(start)]
    env = _environment(job, server, run, start)
    pool = CompilePool(job, context.scratch, run.defer_below)
    env |= pool.variables | patches.variables(pool.patches, env)
    gpu_log = None if job.get("gpu") else context.gpu_log
    activity = Activity(gpu_log, run.cache_root, libraries.folders(job, run.cache_root))
    print(f"the engine's command was: {shlex.join(command)}")
    output = Output(log, server.PHASES)
    output.announce(output.phase)

    failure: Failure | None = None
    # Only a fill is hurried. A check should show how the engine itself starts, and its memory.
    is_hurried = run.defer_below and pool.variables
    if is_hurried and _SHORTCUTS.exists():
        env |= patches.variables([_SHORTCUTS], env)
    ahead = compiling_ahead(job, env, context.scratch / "ahead") if is_hurried else nullcontext()
    with pool:
        with ahead, EngineProcess(command, env, workdir, log) as process:
            client = Client(start.port, start.key)
            session = Session(server, process, client, output, activity, job["engine"]["patience"])
            try:
                session.run(model["args"], _vocabulary(), run.steps)
            except EngineFailed as error:
                failure = explain(job, server, session, error)
            output.announce("stopping the engine")
        if run.defer_below and not failure:
            output.announce("compiling the last kernels")
            pool.finish()
    return Served(report(job, server, session, failure), activity, failure)


def hand_over(served: Served, report_file: Path) -> None:
    """Write the report for the supervisor, and fail this case if the engine failed."""
    report_file.write_text(json.dumps(served.report), "utf-8")
    # The runner asks of a failed case whether the machine ran out of memory or disk.
    assert not served.failure, served.failure.reason


def load_server() -> Any:
    """Import the engine's server.py, and fill in what it may leave out."""
    server = importlib.import_module("recipe.server")
    for name, default in _SERVER_DEFAULTS.items():
        vars(server).setdefault(name, default)
    return server


def _place_model(model: dict[str, Any], workdir: Path) -> str:
    """Copy the model's files below the engine's working folder, and return the path from there.

    The path is the model's name in production if it can be, since engines choose settings and key
    their caches by that string.
    """
    name = PurePosixPath(model["served_as"])
    is_below = name.parts and not name.is_absolute() and ".." not in name.parts
    path = model["served_as"] if is_below and not name.parts[0].startswith("-") else "model"
    shutil.copytree(libraries.MODEL, workdir / path)
    return str(path)


def _environment(job: Job, server: Any, run: Run, start: Start) -> dict[str, str]:
    """Return the engine's variables."""
    # ninja would start a compiler for each of the host's cores, whatever our share of them.
    env = {"MAX_JOBS": str(job["jobs"]), **os.environ, **job["model"]["env"]}
    env |= {**_OFFLINE, **server.ENV, **run.variables}
    files = list(run.patches)
    if not job.get("gpu") and _KERNEL_RESULTS.exists():
        files.append(_KERNEL_RESULTS)
    if start.model != job["model"]["served_as"] and _RENAMING.exists():
        env["KMATRIX_SERVED_AS"] = job["model"]["served_as"]
        files.append(_RENAMING)
    return env | patches.variables(files, env)


def _vocabulary() -> int:
    """Return how many token ids the model has. If its config does not say, 100 is safe."""
    size = libraries.model_config().get("vocab_size")
    return size if isinstance(size, int) and size > 0 else 100
