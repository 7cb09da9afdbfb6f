"""The CPU in the GPU's place, so that references and judging run where there is none."""

import importlib
import json
import sys
import time
from pathlib import Path

import torch

from probe.gpu.device import Device

from . import faults


class Cpu(Device):
    name, major, arch = "cpu", 9, "gfx942"

    def __init__(self):
        super().__init__()
        torch.set_num_threads(1)  # cases run side by side, and their idle threads would spin

    def describe(self):
        return {"arch": self.arch, "free": 1e11}

    def wait(self):
        pass

    def capture(self, run):
        library = _library()
        output = run()

        def replay():
            library.replaying = True
            output.copy_(run())

        return replay, output

    def launched(self, run):
        _library().launched.clear()
        run()
        return _library().launched

    def microseconds(self, replay):
        def once():
            started = time.perf_counter()
            replay()
            return (time.perf_counter() - started) * 1e6

        return [once() for _ in range(3)]


class Faulty(Cpu):
    """Plants the fault that planted.json lists for a case, in that case's own process."""

    def seed(self, text):
        super().seed(text)
        planted = json.loads(Path(__file__).with_name("planted.json").read_text())
        if text not in planted:
            return
        function, fault, position = planted[text]
        module, _, name = function.rpartition(".")
        faults.plant(importlib.import_module(module), name, getattr(faults, fault), [position])


class Blackwell(Faulty):
    major = 10


def _library():
    return sys.modules.get("deep_gemm") or sys.modules["aiter"]
