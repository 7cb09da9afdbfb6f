"""Run the job's check, and send its result to the host."""

import os
import pkgutil
import threading
from functools import partial

from probe.job import Case, read_job, send_result
from probe.runner import Runner

# These tables hold names, so that a check loads only the files that its records' keys cover.

# Each function takes a Runner, and returns the check's cases.
_CHECKS = {
    "linkage": "probe.checks.linkage:check",
    "imports": "probe.checks.imports:check",
    "other-user": "probe.checks.other_user:check",
    "compile": "probe.checks.compile:check",
    "jit": "probe.checks.jit:check",
    "kernels-cpu": "probe.checks.kernels_cpu:check",
    "contract": "probe.checks.audits:check_contract",
    "kernels-gpu": "probe.gpu.check:check",
    "engine": "probe.checks.engine:check",
    "serve": "probe.serve.check:check",
    "fill": "probe.warm.fill:fill",
    "warm": "probe.warm.check:check",
    "fit": "probe.warm.fit:check",
}
# Each function is one case that returns facts. The host judges them, since it has the packages
# to parse requirements with.
_QUERIES = {
    "inventory": "probe.inventory:inventory",
    "survey": "probe.checks.discovery:discover",
    "identity": "probe.checks.identity:identity",
}


def main() -> None:
    """Run the check, send its result, and wait until the host closes our input."""
    runner = Runner(read_job())
    watcher = threading.Thread(target=_exit_with_the_host, args=[runner], daemon=True)
    watcher.start()
    cases = _run_check(runner)
    send_result(
        {
            "cases": [{key: case[key] for key in case if key != "value"} for case in cases],
            "notes": sorted(runner.notes),
            "data": runner.data,
            "fault": runner.fault,
            "mistake": runner.mistake,
        }
    )
    watcher.join()  # the host may have files to fetch


def _run_check(runner: Runner) -> list[Case]:
    name = runner.job["check"]
    if name in _QUERIES:
        case = runner.run("inventory", _QUERIES[name], prepare=False)
        runner.data = case.pop("value", {})
        return [case]
    check = pkgutil.resolve_name(_CHECKS[name])
    if runner.job.get("reuse"):
        check = partial(pkgutil.resolve_name("probe.reuse.cases:run_check"), check=check)
    cases: list[Case] = check(runner)
    return cases


def _exit_with_the_host(runner: Runner) -> None:
    """Pass on the host's lines. As soon as standard input closes, stop every case and exit.

    A container outlives a client that is killed, but its input does not.
    """
    with open(0, "rb", closefd=False) as lines:
        for line in lines:
            runner.from_host.put(line)
    runner.stop()
    os._exit(0)
