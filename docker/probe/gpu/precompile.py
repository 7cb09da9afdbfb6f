"""Compile listed shapes ahead of time, and test that a cache which should hold them does."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from probe.caches import Caches
from probe.child import Context
from probe.gpu import kernels, trials
from probe.gpu.device import Device
from probe.gpu.kernels import Shape, Sizes
from probe.gpu.pool import TrialPool
from probe.job import Case

Listed = list[tuple[str, Sizes]]  # kernels by name, each with the sizes of one shape


def fill(context: Context, listed: Listed) -> dict[str, Any]:
    """Call each shape once. The data's `folder` then has a subfolder for each of the caches."""
    root = context.scratch / "filled"
    caches = Caches.redirect(root, context.job)
    before = caches.compiled()

    def call(device: Device, shape: Shape) -> float:
        return trials.first_call(device, shape, caches).seconds

    results = TrialPool(context).map(call, _shapes(listed))
    for name, folder in caches.folders.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        if not folder.is_relative_to(root):  # a cache inside the package
            _copy_files(caches.compiled() - before, folder, root / name)
    data = {"cold_seconds": _seconds(results), "folder": str(root)}
    return {"cases": _cases("fill", results), "data": data}


def verify(context: Context, listed: Listed) -> dict[str, Any]:
    """Test that with this environment's caches, each shape is right and compiles nothing."""
    caches = Caches.redirect(context.scratch / "unset", context.job, unset_only=True)

    def call(device: Device, shape: Shape) -> float:
        first = trials.first_call(device, shape, caches)
        if first.compiled:
            raise AssertionError(f"the cache lacks it: {first.compiled} kernels were compiled")
        return first.seconds

    results = TrialPool(context).map(call, _shapes(listed), alone=True)
    return {"cases": _cases("warm", results), "data": {"warm_seconds": _seconds(results)}}


def _shapes(listed: Listed) -> list[Shape]:
    return [kernels.find(name).at(sizes) for name, sizes in listed]


def _cases(prefix: str, results: dict[str, Case]) -> list[Case]:
    return [{**result, "name": f"{prefix} {name}"} for name, result in results.items()]


def _seconds(results: dict[str, Case]) -> dict[str, float]:
    """Return how long the first call took, for each shape that passed."""
    return {name: round(r["value"], 5) for name, r in results.items() if r["status"] == "passed"}


def _copy_files(paths: Iterable[Path], source: Path, target: Path) -> None:
    """Copy those of the paths that are below `source` to the same places below `target`."""
    for path in paths:
        if path.is_relative_to(source):
            copy = target / path.relative_to(source)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, copy)
