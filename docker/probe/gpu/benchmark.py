"""Time the kernels for `kmatrix compare`, once for each line of input.

The host starts one of these for each side and takes turns between them, so that a drift in the
GPU's speed affects both alike.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from probe.caches import Caches
from probe.child import Context
from probe.environment import gpu_variables, link_vendored_copy
from probe.forks import fork_each
from probe.gpu import kernels, trials
from probe.gpu.kernels import Shape, UnknownShape
from probe.gpu.pool import TrialPool, UnusableGpu
from probe.job import read_job, send_result


def main() -> None:
    """Compile the kernels and tell the host, and then time a round whenever it asks."""
    job = read_job()
    context = Context(job["archs"][0], Path(tempfile.mkdtemp(prefix="kmatrix-")), job)
    _set_up_environment(context)
    pool = TrialPool(context)
    try:
        shapes = kernels.select_shapes(job["only"], timed=True)
        compiled = pool.map(trials.measure_speed, shapes)  # side by side, so the times are dropped
    except UnusableGpu as error:
        send_result({"data": {"obstacle": str(error)}})
        return
    except UnknownShape as error:
        send_result({"mistake": str(error)})
        return
    working = [shape for shape in shapes if compiled[shape.name]["status"] == "passed"]
    send_result({"data": {}})
    for _ in sys.stdin:
        send_result({"data": _time_round(context, pool, working)})


def _set_up_environment(context: Context) -> None:
    """Select the GPU and the library's copy, as the runner would, and start with empty caches."""
    os.environ.update(gpu_variables(context.job))
    os.environ.update(link_vendored_copy(context.job, context.scratch / "copy"))
    # Python has read PYTHONPATH already, so the entry for a vendored copy is added here.
    if first_entry := os.environ.get("PYTHONPATH", "").partition(":")[0]:
        sys.path.insert(1, first_entry)
    Caches.redirect(context.scratch / "caches", context.job)


def _time_round(context: Context, pool: TrialPool, shapes: list[Shape]) -> dict[str, Any]:
    """Time every shape in one new process: where memory happens to lie is part of the noise."""

    def time_all(_: str) -> list[dict[str, Any]]:
        return [trials.measure_speed(pool.new_device(), shape) for shape in shapes]

    result = fork_each(context, time_all, ["round"], context.job["timeout"])["round"]
    return {"speeds": result.get("value", []), "obstacle": result["reason"]}
