"""Use the GPU through torch, whose ROCm builds call AMD's GPUs `cuda` too."""

import zlib
from collections.abc import Callable
from typing import Any

import torch

from probe.gpu.buffers import Input, Output
from probe.gpu.layouts import Layout

_SAMPLES = 40  # timed replays, after as many that warm up
_FLUSH_BYTES = 512 << 20  # more than any GPU's last cache holds


class Device:
    """The first argument of a recipe's kernel function.

    Recipes may rely on `name`, `arch`, `major`, `input` and `output`. The rest is for the tests.
    """

    name = "cuda"  # as torch's `device=` takes it

    def __init__(self) -> None:
        self.buffers: list[Input | Output] = []  # those of the current trial

    @property
    def major(self) -> int:
        """The major version of the compute capability, such as 9 for Hopper."""
        return int(torch.cuda.get_device_capability()[0])

    @property
    def arch(self) -> str:
        """The GPU's arch, such as `sm_90` or `gfx942`."""
        properties = torch.cuda.get_device_properties(0)
        if torch.version.hip:
            return str(properties.gcnArchName.partition(":")[0])
        return f"sm_{properties.major}{properties.minor}"

    def describe(self) -> dict[str, Any]:
        """Return the GPU's arch, and its free memory in bytes."""
        return {"arch": self.arch, "free": torch.cuda.mem_get_info()[0]}

    def seed(self, text: str) -> None:
        """Start a trial: seed torch from `text`, and forget the last trial's buffers."""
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
        """Wait until the GPU has finished all its work."""
        torch.cuda.synchronize()

    def capture(self, run: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        """Capture `run` in a graph. Return a function that replays it, and the output tensor."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = run()
        return graph.replay, output

    def launched(self, run: Callable[[], Any]) -> list[str]:
        """Call `run`, and return the names of the kernels that ran on the GPU."""
        activities = [torch.profiler.ProfilerActivity.CUDA]
        with torch.profiler.profile(activities=activities) as profile:
            run()
            self.wait()
        on_device = torch.autograd.DeviceType.CUDA
        return [event.name for event in profile.events() if event.device_type == on_device]

    def microseconds(self, replay: Callable[[], None]) -> list[float]:
        """Return how long each of several replays took.

        Each starts on a cold cache. While the GPU clears it, the replay is queued, so the time of
        the launch is not counted.
        """
        flush = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device=self.name)
        events = [
            (torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True))
            for _ in range(2 * _SAMPLES)
        ]
        for start, end in events:
            flush.zero_()
            start.record()
            replay()
            end.record()
        self.wait()
        return [start.elapsed_time(end) * 1e3 for start, end in events[_SAMPLES:]]
