"""The kernel tests: numbers at every shape, a sweep of token counts, and then times."""

from collections.abc import Iterator
from typing import Any

from probe.child import Context
from probe.gpu import kernels, trials
from probe.gpu.device import Device
from probe.gpu.kernels import Shape
from probe.gpu.pool import Bench
from probe.job import Case


def run(context: Context) -> dict[str, Any]:
    bench = Bench(context)
    shapes = kernels.chosen(context.job.get("only", ()))
    found = bench.each(lambda d, s: trials.numbers(d, s, bench.own_caches("cold", s)), shapes)
    right = [shape for shape in shapes if found[shape.name]["status"] == "passed"]
    # A kernel that failed is not swept or timed: that could only repeat the failure, or a hang.
    spoilt = {shape.kernel.name for shape in shapes if shape not in right}
    whole = {shape.kernel.name: shape for shape in right if shape.kernel.name not in spoilt}
    swept = bench.each(
        lambda d, s: trials.sweep(d, s, bench.own_caches("sweep", s)), list(whole.values())
    )
    timed = kernels.chosen(context.job.get("only", ()), timed=True)

    def speed(device: Device, shape: Shape) -> dict[str, Any]:
        bench.own_caches("cold", shape)
        return trials.speed(device, shape)

    speeds = bench.each(speed, [shape for shape in timed if shape.kernel.name in whole], alone=True)
    cases = list(_by_shape(shapes, found))
    cases += _skipped_layouts(right, found)
    cases += [{**swept[shape.name], "name": f"{name} sweep"} for name, shape in whole.items()]
    cases += [{**c, "name": f"{n} timing"} for n, c in speeds.items() if c["status"] != "passed"]
    figures = {
        name: _figures([found[s.name]["value"] for s in right if s.kernel.name == name])
        | {"compiles": swept[shape.name].get("value")}
        for name, shape in whole.items()
    }
    data = {"kernels": figures, "speeds": [c["value"] for c in speeds.values() if "value" in c]}
    return {"cases": cases, "data": data}


def _by_shape(shapes: list[Shape], found: dict[str, Case]) -> Iterator[Case]:
    """A kernel that is skipped at every shape is skipped once, by its own name."""
    for name in dict.fromkeys(shape.kernel.name for shape in shapes):
        own = {shape.name: found[shape.name] for shape in shapes if shape.kernel.name == name}
        if all(case["status"] == "skipped" for case in own.values()):
            own = {name: next(iter(own.values()))}
        for label, case in own.items():
            if reason := (case.get("value") or {}).get("untried"):
                yield {"name": label, "status": "skipped", "reason": reason, "cause": "untried"}
            else:
                yield {**case, "name": label}


def _skipped_layouts(passed: list[Shape], found: dict[str, Case]) -> list[Case]:
    """Return one skipped case for each layout that a kernel was not tested in."""
    reasons = {}
    for shape in passed:
        for layout, reason in found[shape.name]["value"]["skipped_layouts"].items():
            reasons[f"{shape.kernel.name} {layout}"] = reason
    return [{"name": name, "status": "skipped", "reason": why} for name, why in reasons.items()]


def _figures(values: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "first_call_seconds": round(max(each["first_call"] for each in values), 3),
        "error": max(each["error"] for each in values),
    }
