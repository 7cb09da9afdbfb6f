"""The GPU, through torch, whose `cuda` is also how a ROCm build reaches AMD's."""

import zlib
from collections.abc import Callable
from typing import Any

import torch

from probe.gpu.buffers import Input, Output
from probe.gpu.layouts import Layout

_SAMPLES = 40


class Device:
    """What a recipe is given. docs/libraries.md describes the members that a recipe may use."""

    name = "cuda"

    def __init__(self) -> None:
        self.buffers: list[Input | Output] = []  # those of the current trial

    @property
    def major(self) -> int:
        return int(torch.cuda.get_device_capability()[0])

    @property
    def arch(self) -> str:
        facts = torch.cuda.get_device_properties(0)
        if torch.version.hip:
            return str(facts.gcnArchName.partition(":")[0])
        return f"sm_{facts.major}{facts.minor}"

    def describe(self) -> dict[str, Any]:
        return {"arch": self.arch, "free": torch.cuda.mem_get_info()[0]}

    def seed(self, text: str) -> None:
        torch.manual_seed(zlib.crc32(text.encode()))
        torch.set_float32_matmul_precision("highest")  # a reference must not use TF32
        torch.set_grad_enabled(False)
        self.buffers.clear()

    def input(self, name: str, values: Any, layout: Layout = Layout.CONTIGUOUS) -> Any:
        """Return a copy of `values` in `layout`. The case fails if the kernel changes it."""
        buffer = Input(name, values, layout)
        self.buffers.append(buffer)
        return buffer.tensor

    def output(
        self, *shape: int, dtype: Any = torch.bfloat16, layout: Layout = Layout.CONTIGUOUS
    ) -> Any:
        """Return a tensor of NaN. The case fails if the kernel writes around or between rows."""
        buffer = Output(shape, layout, dtype, self.name)
        self.buffers.append(buffer)
        return buffer.tensor

    def wait(self) -> None:
        torch.cuda.synchronize()

    def capture(self, run: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        """A function that replays `run`, and the output that it writes."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = run()
        return graph.replay, output

    def launched(self, run: Callable[[], Any]) -> list[str]:
        """The names of the kernels that ran on the device."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as seen:
            run()
            self.wait()
        on_device = torch.autograd.DeviceType.CUDA
        return [event.name for event in seen.events() if event.device_type == on_device]

    def microseconds(self, replay: Callable[[], None]) -> list[float]:
        """Each replay starts on a cold cache. Clearing it also hides the launch's latency."""
        flush = torch.empty(512 << 20, dtype=torch.uint8, device=self.name)
        marks = [[torch.cuda.Event(enable_timing=True) for _ in "se"] for _ in range(2 * _SAMPLES)]
        for start, end in marks:
            flush.zero_()
            start.record()
            replay()
            end.record()
        self.wait()
        return [start.elapsed_time(end) * 1e3 for start, end in marks[_SAMPLES:]]
