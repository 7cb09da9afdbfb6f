"""Run the job's check, and print its result as a marked line of standard output."""

import json
import os
import threading
from typing import Any

from probe import cases, imports, linkage, users
from probe.runner import ROOT, Runner, answer


def _exit_with_the_host(runner: Runner) -> None:
    """A container outlives a client that is killed, but its input does not."""
    while os.read(0, 4096):
        pass
    runner.stop()
    os._exit(0)


def _facts(runner: Runner) -> list[dict[str, Any]]:
    """For checks that the host judges: it has the libraries to read requirements with."""
    case = runner.run("inventory", f"probe.inventory:{runner.job['check']}", prepare=False)
    runner.data = case.pop("value", {})
    return [case]


def _on_device(runner: Runner) -> list[dict[str, Any]]:
    from probe.gpu.check import check

    return check(runner)


def main() -> None:
    runner = Runner(json.loads((ROOT / "job.json").read_text()))
    watcher = threading.Thread(target=_exit_with_the_host, args=[runner], daemon=True)
    watcher.start()
    checks = {
        "inventory": _facts,
        "survey": _facts,
        "identity": _facts,
        "linkage": linkage.check,
        "imports": imports.check,
        "other-user": users.check,
        "contract": cases.check_engines_uses,
        "kernels-gpu": _on_device,
    }
    found = checks.get(runner.job["check"], cases.check)(runner)
    answer(
        {
            "cases": [{k: value for k, value in case.items() if k != "value"} for case in found],
            "notes": sorted(runner.notes),
            "data": runner.data,
            "fault": runner.fault,
            "mistake": runner.mistake,
        }
    )
    watcher.join()  # the host may have files to fetch
