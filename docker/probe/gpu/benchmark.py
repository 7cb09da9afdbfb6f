"""`compare`'s timings. The host takes turns between two of these, a line of input for a round."""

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
from probe.gpu.pool import Bench, Unusable
from probe.job import read_job, send_result


def main() -> None:
    job = read_job()
    bench = Bench(Context(job["archs"][0], Path(tempfile.mkdtemp(prefix="kmatrix-")), job))
    os.environ.update(gpu_variables(job) | link_vendored_copy(job, bench.folder("copy")))
    sys.path[1:1] = filter(None, os.environ.get("PYTHONPATH", "").split(":")[:1])
    Caches.redirect(bench.folder("caches"), job)
    try:
        shapes = kernels.chosen(job["only"], timed=True)
        found = bench.each(trials.speed, shapes)  # compiles, side by side
    except Unusable as error:
        return send_result({"data": {"obstacle": str(error)}})
    except UnknownShape as error:
        return send_result({"mistake": str(error)})
    working = [shape for shape in shapes if found[shape.name]["status"] == "passed"]
    send_result({"data": {}})
    for _ in sys.stdin:
        # A process of its own: where memory happens to lie is part of the noise to be measured.
        limit = job["timeout"]
        each = fork_each(bench.context, lambda _: _round(bench, working), ["round"], limit)["round"]
        send_result({"data": {"speeds": each.get("value", []), "obstacle": each["reason"]}})
    return None


def _round(bench: Bench, shapes: list[Shape]) -> list[dict[str, Any]]:
    return [trials.speed(bench.device(), shape) for shape in shapes]
