"""Run one compile pool for all the cases of a library's check, in a process of its own.

It cannot be a thread of a case, whose forks would inherit its connections. Nor can it be one of the
supervisor, which may be root and so could compile what a case cannot.
"""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from probe.compilers.pool import CompilePool
from probe.job import read_job
from probe.runner import Runner

LAUNCHER = "KMATRIX_COMPILER_LAUNCHER"  # docs/libraries.md tells recipes of it


@contextmanager
def pooling(runner: Runner) -> Iterator[None]:
    """Answer the compiles of the cases that start in this block, if the job may reuse any."""
    if not runner.job.get("reuse"):
        yield
        return
    with runner.start_service("--compile-pool") as process:
        assert process.stdout
        # If it has died there are none, and each case compiles for itself.
        lines = os.fsdecode(process.stdout.read()).splitlines()
        # The image's Python may print lines of its own as it starts.
        os.environ.update(line.partition("=")[::2] for line in lines if line.startswith("KMATRIX_"))
        yield


def serve() -> None:
    """Print the variables that lead a case to the pool, and answer until our input ends."""
    folder = Path.cwd()
    launcher = folder / "launcher"
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("launcher.py"))]
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    launcher.chmod(0o755)
    with CompilePool(read_job() | {"libraries": [], "engine": {"caches": {}}}, folder) as pool:
        for name, value in {**pool.variables, LAUNCHER: launcher}.items():
            print(f"\n{name}={value}", flush=True)
        os.dup2(2, 1)  # which ends the list
        sys.stdin.read()
