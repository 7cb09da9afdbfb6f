"""Run trials on the GPU, each in a fork of a process that has imported torch.

That process never touches the GPU itself, since a GPU context does not survive a fork.
"""

import pkgutil
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from probe.child import Context
from probe.forks import fork_each
from probe.gpu.device import Device
from probe.gpu.kernels import Shape
from probe.job import Case

_BYTES_PER_TRIAL = 5e9  # of the GPU's memory, with the reference
_DESCRIBE_SECONDS = 120


class UnusableGpu(Exception):
    """This Python's torch cannot use the GPU that the host has."""


class TrialPool:
    """Runs as many trials at once as the job allows and the GPU's free memory holds."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._job = context.job

    def new_device(self) -> Device:
        """Return a `Device`, for use in a fork. The job may name a subclass, as tests do."""
        substitute = self._job.get("device")
        kind: type[Device] = pkgutil.resolve_name(substitute) if substitute else Device
        return kind()

    def map(
        self, work: Callable[[Device, Shape], Any], shapes: Sequence[Shape], *, alone: bool = False
    ) -> dict[str, Case]:
        """Call `work` for each shape, and return the results by the shapes' names.

        With `alone` they run one at a time, as a timing must. Raises UnusableGpu before any runs.
        """
        by_name = {shape.name: shape for shape in shapes}
        capacity = self._capacity  # also checks the GPU, so it is read even with `alone`
        return fork_each(
            self._context,
            lambda name: work(self.new_device(), by_name[name]),
            list(by_name),
            self._job["timeout"],
            parallel=1 if alone else capacity,
        )

    @cached_property
    def _capacity(self) -> int:
        """How many trials fit side by side."""
        result = fork_each(
            self._context, lambda _: self.new_device().describe(), ["gpu"], _DESCRIBE_SECONDS
        )["gpu"]
        if result["status"] != "passed":
            raise UnusableGpu(f"torch cannot use the GPU: {result['reason']}")
        gpu, expected_arch = result["value"], self._job["gpu"]["arch"]
        if gpu["arch"] != expected_arch:
            raise UnusableGpu(f"torch's first GPU is {gpu['arch']}, not {expected_arch}")
        return max(1, min(int(self._job["jobs"]), int(gpu["free"] / _BYTES_PER_TRIAL)))
