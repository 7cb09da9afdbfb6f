"""The supervisor's side of kernels-gpu, which imports neither torch nor the library."""

import contextlib
import importlib
import re
from pathlib import Path
from typing import Any

from probe.causes import NEEDS_GPU
from probe.checks import recipe_cases
from probe.child import Context
from probe.image_facts import kernel_cache_layer
from probe.job import Case
from probe.runner import Runner

_NO_MEMORY = re.compile(r"OutOfMemoryError|(CUDA|HIP) (error: )?out of memory|ALLOC_FAILED")
_ADVICE = re.compile(r" (Search for `|(CUDA|HIP) kernel errors might be).*")  # torch adds these


def check(runner: Runner) -> list[Case]:
    job, layer = runner.job, kernel_cache_layer()
    if "fill" in job:
        return _part(runner, "precompile:fill", job["fill"])
    found = []
    if listed := job.get("warm") or _promised(runner, layer):
        found += _part(runner, "precompile:prove", listed)
    if job.get("warm"):
        return found
    _set_aside(runner, layer.get("in_package", ()))
    if not job.get("only"):
        found += recipe_cases.run_all(runner, "kernels_gpu")
    if any(function.decorator_list for function in recipe_cases.functions("kernels_gpu")):
        found += _part(runner, "suite:run")
    return found


def _promised(runner: Runner, layer: dict[str, Any]) -> list[Any]:
    """Kernels are specialised for a model of GPU, so another model may need others."""
    if layer.get("gpus") and runner.job["gpu"]["name"] not in layer["gpus"]:
        runner.notes.add(f"the warm layer was compiled for {', '.join(layer['gpus'])}: not tried")
        return []
    return list(layer.get("shapes", ()))


def _set_aside(runner: Runner, paths: list[str]) -> None:
    """A cache inside the package cannot be moved, but a container's copy can be emptied."""
    for path in map(Path, paths):
        if runner.job["disposable"]:
            with contextlib.suppress(OSError):
                path.unlink()
        if path.exists():
            runner.notes.add("the tests used the warm layer's modules, which could not be removed")


def _part(runner: Runner, target: str, *arguments: Any) -> list[Case]:
    limit = runner.job["timeout"] * 30
    whole = runner.run("kernels", "probe.gpu.check:call", target, arguments, timeout=limit)
    if whole["status"] != "passed":
        return [whole]
    runner.mistake = whole["value"].get("mistake", "")
    runner.data.update(whole["value"].get("data", {}))
    found: list[Case] = whole["value"]["cases"]
    for case in found:
        case["reason"] = _ADVICE.sub("", case["reason"])
        if case["status"] == "failed" and _NO_MEMORY.search(case["reason"]):
            runner.fault = f"the GPU ran out of memory during {case['name']}; is it in use?"
    return found


def call(context: Context, target: str, arguments: list[Any]) -> dict[str, Any]:
    from probe.gpu.kernels import UnknownShape
    from probe.gpu.pool import Unusable

    module, _, function = target.partition(":")
    try:
        work = getattr(importlib.import_module(f"probe.gpu.{module}"), function)
        return dict(work(context, *arguments))
    except Unusable as error:
        case = {"name": "kernels", "status": "skipped", "reason": str(error), "cause": NEEDS_GPU}
        return {"cases": [case]}
    except UnknownShape as error:
        return {"cases": [], "mistake": str(error)}
