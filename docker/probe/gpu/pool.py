"""One process imports torch and never touches the GPU. Every trial is a fork of it."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from probe.caches import Caches
from probe.child import Context
from probe.forks import fork_each
from probe.gpu.device import Device
from probe.gpu.kernels import Shape
from probe.job import Case

_MEMORY = 5e9  # on the device, for one trial with its reference


class Unusable(Exception):
    """This Python's torch cannot use the GPU that the host has."""


@dataclass(frozen=True)
class Bench:
    context: Context

    @property
    def job(self) -> dict[str, Any]:
        return self.context.job

    def device(self) -> Device:
        module, _, name = self.job.get("device", "probe.gpu.device:Device").partition(":")
        device: Device = getattr(importlib.import_module(module), name)()
        return device

    @cached_property
    def width(self) -> int:
        """How many trials fit side by side."""
        (found,) = fork_each(
            self.context, lambda _: self.device().describe(), ["gpu"], 120
        ).values()
        if found["status"] != "passed":
            raise Unusable(f"torch cannot use the GPU: {found['reason']}")
        if (arch := found["value"]["arch"]) != self.job["gpu"]["arch"]:
            raise Unusable(f"torch's first GPU is {arch}, not {self.job['gpu']['arch']}")
        return max(1, min(self.job["jobs"], int(found["value"]["free"] / _MEMORY)))

    def each(
        self, work: Callable[[Device, Shape], Any], shapes: Sequence[Shape], *, alone: bool = False
    ) -> dict[str, Case]:
        named, width = {shape.name: shape for shape in shapes}, self.width
        return fork_each(
            self.context,
            lambda name: work(self.device(), named[name]),
            list(named),
            self.job["timeout"],
            1 if alone else width,
        )

    def own_caches(self, kind: str, shape: Shape) -> Caches:
        """Empty at first, and the same for a later trial of this kind and shape."""
        return Caches.redirect(self.folder(kind, shape.name.replace(" ", "-")), self.job)

    def folder(self, *names: str) -> Path:
        return self.context.scratch.joinpath(*names)
