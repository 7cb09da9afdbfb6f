"""The tests of one kernel at one shape. Each public function is meant for a process of its own."""

import re
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import SkipTest

from probe.caches import Caches
from probe.gpu.accuracy import worst_error
from probe.gpu.device import Device
from probe.gpu.kernels import Shape, Trial
from probe.gpu.layouts import Layout

# Two runs of neighbours. A kernel may be specialised for a range, but not for each count.
_SWEEP_TOKENS = (*range(33, 41), *range(1001, 1009))
_TOO_MANY_RECOMPILES = len(_SWEEP_TOKENS) // 2
_NO_PROFILE = "the profiler saw no kernel, so whose kernel ran is not known"


@dataclass(frozen=True)
class FirstCall:
    """The first call of a kernel at a shape, which gave the right answer."""

    trial: Trial
    seconds: float  # with any compiling
    error: float  # the largest relative error of a row
    compiled: int  # how many kernels it added to the caches


def first_call(device: Device, shape: Shape, caches: Caches) -> FirstCall:
    """Make the inputs, call the kernel once, and raise if its output is wrong."""
    trial = shape.trial(device)
    device.wait()
    before = caches.compiled()
    started = time.perf_counter()
    output = trial.run()
    device.wait()
    seconds = time.perf_counter() - started
    error = _check_output(device, shape, trial, output)
    return FirstCall(trial, seconds, error, compiled=len(caches.compiled() - before))


def test_numbers(device: Device, shape: Shape, caches: Caches) -> dict[str, Any]:
    """Test one shape eagerly and in a graph, in each layout, and that the library's kernel ran.

    The layouts share this process, so the kernel is compiled only once.
    """
    first = first_call(device, shape, caches)
    _test_graph_replay(device, shape, first.trial)
    skipped_layouts = {}
    for layout in shape.kernel.layouts:
        try:
            _test_layout(device, shape, layout)
        except SkipTest as reason:
            skipped_layouts[layout.value] = str(reason)
    figures = {
        "first_call": first.seconds,
        "error": first.error,
        "skipped_layouts": skipped_layouts,
    }

    # A library may fall back to torch or to the vendor's BLAS, which would pass all of the above.
    launched = device.launched(first.trial.run)
    if not launched:
        return {**figures, "untried": _NO_PROFILE}
    if not any(re.search(shape.kernel.own, name) for name in launched):
        ran = ", ".join(dict.fromkeys(name[:80] for name in launched))
        raise AssertionError(f"the library's own kernel did not run, only {ran}")
    return figures


def sweep_token_counts(device: Device, shape: Shape, caches: Caches) -> int:
    """Test the shape at many values of `m`, and return how many kernels that compiled.

    An engine sees every token count, so a kernel that is compiled anew for most of them fails.
    """
    before = caches.compiled()
    recompiles = 0
    for tried, tokens in enumerate(_SWEEP_TOKENS, 1):
        resized = shape.kernel.at({**shape.sizes, "m": tokens})
        with _prefix_failure(f"at m={tokens}"):
            if first_call(device, resized, caches).compiled:
                recompiles += 1
        if recompiles == _TOO_MANY_RECOMPILES:  # at once, since each compile takes seconds
            raise AssertionError(f"it compiled anew for {recompiles} of {tried} token counts")
    return len(caches.compiled() - before)


def measure_speed(device: Device, shape: Shape) -> dict[str, Any]:
    """Time the kernel in a graph. `spread` is the interquartile range over the median."""
    trial = shape.trial(device)
    trial.run()  # it may compile, which it cannot do while it is captured
    replay = device.capture(trial.run)[0]
    low, median, high = statistics.quantiles(device.microseconds(replay), n=4)
    # Scaled so that work per microsecond is in the unit.
    work, unit = (trial.flops / 1e6, "TFLOP/s") if trial.flops else (trial.bytes / 1e3, "GB/s")
    return {
        "kernel": shape.kernel.name,
        "shape": shape.label,
        "microseconds": round(median, 2),
        "spread": round((high - low) / median, 4),
        "rate": round(work / median, 1),
        "unit": unit,
    }


def _test_layout(device: Device, shape: Shape, layout: Layout) -> None:
    """Call the kernel on tensors in `layout`, eagerly and in a graph. A failure names it."""
    with _prefix_failure(f"with layout {layout.value}"):
        trial = shape.trial(device, layout)
        try:
            output = trial.run()
            device.wait()
        except Exception as error:  # such as a library that refuses the layout
            raise AssertionError("the call failed") from error
        _check_output(device, shape, trial, output)
        _test_graph_replay(device, shape, trial)


def _test_graph_replay(device: Device, shape: Shape, trial: Trial) -> None:
    """Capture the call in a graph, as an engine does, and check what its replays write."""
    with _prefix_failure("in graph replay"):
        replay, output = device.capture(trial.run)
        for _ in range(2):  # the second finds state that the first left behind
            output.fill_(float("nan"))
            replay()
            device.wait()
            _check_output(device, shape, trial, output)


def _check_output(device: Device, shape: Shape, trial: Trial, output: Any) -> float:
    """Raise if the output is wrong or the kernel wrote elsewhere. Return the worst row's error."""
    for buffer in device.buffers:
        buffer.check()
    return worst_error(output, trial.expected, shape.kernel.limit)


@contextmanager
def _prefix_failure(prefix: str) -> Iterator[None]:
    """Put `prefix` before the message of an AssertionError that the block raises."""
    try:
        yield
    except AssertionError as error:
        error.args = (f"{prefix}: {error}",)
        raise
