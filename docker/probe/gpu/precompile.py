"""Compile listed shapes ahead of time, and prove that a cache which should hold them does."""

import shutil
from typing import Any

from probe.caches import Caches
from probe.child import Context
from probe.gpu import kernels, trials
from probe.gpu.device import Device
from probe.gpu.kernels import Shape, Sizes
from probe.gpu.pool import Bench
from probe.job import Case

Listed = list[tuple[str, Sizes]]


def _shapes(listed: Listed) -> list[Shape]:
    return [kernels.find(name).at(sizes) for name, sizes in listed]


def _result(found: dict[str, Case], prefix: str, key: str) -> dict[str, Any]:
    seconds = {n: round(c["value"], 5) for n, c in found.items() if c["status"] == "passed"}
    cases = [{**case, "name": f"{prefix} {name}"} for name, case in found.items()]
    return {"cases": cases, "data": {key: seconds}}


def fill(context: Context, listed: Listed) -> dict[str, Any]:
    """Leaves a folder for each cache in `data["folder"]`."""
    bench, root = Bench(context), context.scratch / "filled"
    caches = Caches.redirect(root, context.job)
    before = caches.compiled()
    found = bench.each(
        lambda d, s: trials.first_call(d, s, caches)[1]["first_call"], _shapes(listed)
    )
    for name, folder in caches.folders.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        if not folder.is_relative_to(root):
            for path in (p for p in caches.compiled() - before if p.is_relative_to(folder)):
                (copy := root / name / path.relative_to(folder)).parent.mkdir(exist_ok=True)
                shutil.copyfile(path, copy)
    result = _result(found, "fill", "cold_seconds")
    result["data"]["folder"] = str(root)
    return result


def prove(context: Context, listed: Listed) -> dict[str, Any]:
    """With the caches that this environment names, each shape is right and compiles nothing."""
    bench = Bench(context)
    caches = Caches.redirect(bench.folder("unset"), context.job, unset_only=True)

    def call(device: Device, shape: Shape) -> float:
        figures = trials.first_call(device, shape, caches)[1]
        if figures["new"]:
            raise AssertionError(f"the cache lacks it: {figures['new']} kernels were compiled")
        return float(figures["first_call"])

    return _result(bench.each(call, _shapes(listed), alone=True), "warm", "warm_seconds")
