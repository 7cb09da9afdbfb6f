"""Test a recipe's kernels: their numbers at every shape, a sweep of token counts, their speed."""

from collections.abc import Iterator
from typing import Any

from probe.caches import Caches
from probe.child import Context
from probe.gpu import kernels, trials
from probe.gpu.device import Device
from probe.gpu.kernels import Shape
from probe.gpu.pool import TrialPool
from probe.job import Case


def run(context: Context) -> dict[str, Any]:
    """Run the three stages, and return the check's cases and data."""
    pool, only = TrialPool(context), context.job.get("only", ())

    def test_numbers(device: Device, shape: Shape) -> dict[str, Any]:
        return trials.test_numbers(device, shape, _use_own_caches(context, "cold", shape))

    def sweep(device: Device, shape: Shape) -> int:
        return trials.sweep_token_counts(device, shape, _use_own_caches(context, "sweep", shape))

    def measure_speed(device: Device, shape: Shape) -> dict[str, Any]:
        _use_own_caches(context, "cold", shape)  # which the first stage has filled
        return trials.measure_speed(device, shape)

    shapes = kernels.select_shapes(only)
    tested = pool.map(test_numbers, shapes)
    passed = [shape for shape in shapes if tested[shape.name]["status"] == "passed"]

    # Only a kernel that passed at every shape goes on. Another could just fail or hang again.
    excluded = {shape.kernel.name for shape in shapes if shape not in passed}
    last_shapes = {s.kernel.name: s for s in passed if s.kernel.name not in excluded}
    swept = pool.map(sweep, list(last_shapes.values()))
    sweeps = {kernel: swept[shape.name] for kernel, shape in last_shapes.items()}

    to_time = [s for s in kernels.select_shapes(only, timed=True) if s.kernel.name in last_shapes]
    timed = pool.map(measure_speed, to_time, alone=True)

    cases = [*_shape_cases(shapes, tested), *_skipped_layouts(passed, tested)]
    cases += [{**result, "name": f"{kernel} sweep"} for kernel, result in sweeps.items()]
    cases += [
        {**r, "name": f"{name} timing"} for name, r in timed.items() if r["status"] != "passed"
    ]
    figures = {}
    for kernel, result in sweeps.items():
        values = [tested[shape.name]["value"] for shape in passed if shape.kernel.name == kernel]
        figures[kernel] = {
            "first_call_seconds": round(max(value["first_call"] for value in values), 3),
            "error": max(value["error"] for value in values),
            "compiles": result.get("value"),
        }
    speeds = [result["value"] for result in timed.values() if "value" in result]
    return {"cases": cases, "data": {"kernels": figures, "speeds": speeds}}


def _use_own_caches(context: Context, stage: str, shape: Shape) -> Caches:
    """Point this process at the caches of one stage and shape, which are empty at first."""
    return Caches.redirect(context.scratch / stage / shape.name.replace(" ", "-"), context.job)


def _shape_cases(shapes: list[Shape], tested: dict[str, Case]) -> Iterator[Case]:
    """Yield a case for each shape, or a single one for a kernel that was skipped at every shape."""
    for kernel in dict.fromkeys(shape.kernel.name for shape in shapes):
        results = {s.name: tested[s.name] for s in shapes if s.kernel.name == kernel}
        if all(result["status"] == "skipped" for result in results.values()):
            results = {kernel: next(iter(results.values()))}
        for name, result in results.items():
            if reason := (result.get("value") or {}).get("untried"):
                yield {"name": name, "status": "skipped", "reason": reason, "cause": "untried"}
            else:
                yield {**result, "name": name}


def _skipped_layouts(passed: list[Shape], tested: dict[str, Case]) -> list[Case]:
    """Return one skipped case for each layout that a kernel was not tested in."""
    reasons = {}
    for shape in passed:
        for layout, reason in tested[shape.name]["value"]["skipped_layouts"].items():
            reasons[f"{shape.kernel.name} {layout}"] = reason
    return [{"name": name, "status": "skipped", "reason": why} for name, why in reasons.items()]
