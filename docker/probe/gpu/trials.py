"""What is done to one kernel at one shape. Each function has a process to itself."""

import re
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import SkipTest

from probe.caches import Caches
from probe.gpu.accuracy import worst_error
from probe.gpu.device import Device
from probe.gpu.kernels import Shape, Trial
from probe.gpu.layouts import Layout

# Two runs of neighbours. A kernel may be specialised for a range, but not for each count.
SWEEP = (*range(33, 41), *range(1001, 1009))
_STORM = len(SWEEP) // 2
_NO_PROFILE = "the profiler saw no kernel, so whose kernel ran is not known"


def first_call(device: Device, shape: Shape, caches: Caches) -> tuple[Trial, dict[str, Any]]:
    trial = shape.trial(device)
    device.wait()
    before, started = caches.compiled(), time.perf_counter()
    output = trial.run()
    device.wait()
    seconds = time.perf_counter() - started
    error = _judged(device, shape, trial, output)
    return trial, {"first_call": seconds, "error": error, "new": len(caches.compiled() - before)}


def numbers(device: Device, shape: Shape, caches: Caches) -> dict[str, Any]:
    """Test one shape in each of its layouts, which share a process and so compile only once."""
    trial, figures = first_call(device, shape, caches)
    _replayed(device, shape, trial)
    figures["skipped_layouts"] = {}
    for layout in shape.kernel.layouts:
        try:
            _test_layout(device, shape, layout)
        except SkipTest as reason:
            figures["skipped_layouts"][layout.value] = str(reason)
    if not (names := device.launched(trial.run)):
        return {**figures, "untried": _NO_PROFILE}
    if not any(re.search(shape.kernel.own, name) for name in names):
        ran = ", ".join(dict.fromkeys(name[:80] for name in names))
        raise AssertionError(f"the library's own kernel did not run, only {ran}")
    return figures


def sweep(device: Device, shape: Shape, caches: Caches) -> int:
    """How many kernels are compiled. It stops at a storm, since each takes seconds."""
    before, recompiled = caches.compiled(), 0
    for done, count in enumerate(SWEEP, 1):
        at = shape.kernel.at({**shape.sizes, "m": count})
        with _stage(f"at m={count}"):
            recompiled += bool(first_call(device, at, caches)[1]["new"])
        if recompiled == _STORM:
            raise AssertionError(f"it compiled anew for {recompiled} of {done} token counts")
    return len(caches.compiled() - before)


def speed(device: Device, shape: Shape) -> dict[str, Any]:
    trial = shape.trial(device)
    trial.run()
    samples = device.microseconds(device.capture(trial.run)[0])
    low, middle, high = statistics.quantiles(samples, n=4)
    rate, unit = (trial.flops / 1e6, "TFLOP/s") if trial.flops else (trial.bytes / 1e3, "GB/s")
    return {
        "kernel": shape.kernel.name,
        "shape": shape.label,
        "microseconds": round(middle, 2),
        "spread": round((high - low) / middle, 4),
        "rate": round(rate / middle, 1),
        "unit": unit,
    }


def _test_layout(device: Device, shape: Shape, layout: Layout) -> None:
    """Call the kernel on tensors in `layout`, eagerly and in a graph. A failure names it."""
    with _stage(f"with layout {layout.value}"):
        trial = shape.trial(device, layout)
        try:
            output = trial.run()
            device.wait()
        except Exception as error:  # such as a library that refuses the layout
            raise AssertionError("the call failed") from error
        _judged(device, shape, trial, output)
        _replayed(device, shape, trial)


def _replayed(device: Device, shape: Shape, trial: Trial) -> None:
    with _stage("in graph replay"):
        replay, output = device.capture(trial.run)
        for _ in range(2):  # the second finds state that the first left behind
            output.fill_(float("nan"))
            replay()
            device.wait()
            _judged(device, shape, trial, output)


def _judged(device: Device, shape: Shape, trial: Trial, output: Any) -> float:
    for buffer in device.buffers:
        buffer.check()
    return worst_error(output, trial.expected, shape.kernel.limit)


@contextmanager
def _stage(name: str) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        error.args = (f"{name}: {error}",)
        raise
