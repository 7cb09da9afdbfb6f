"""The devices that a check can be given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kmatrix.host import gpus
from kmatrix.probe_client.protocol import Environment
from kmatrix.records.checks import DeviceKind


@dataclass(frozen=True)
class Device:
    """What one run of a check is given to run on."""

    kind: DeviceKind
    gpu: gpus.Gpu | None = None

    @property
    def facts(self) -> dict[str, Any]:
        """Return what a record says of the device. Each distinct value gets its own record."""
        if not self.gpu:
            return {}
        return {"gpu": self.gpu.name, "arch": self.gpu.arch, "driver": self.gpu.driver}

    def archs_among(self, archs: Sequence[str]) -> list[str]:
        """Return those of a cell's archs that a run on this device tests."""
        return [arch for arch in archs if not self.gpu or self.gpu.runs(arch)]


NO_DEVICE = Device("none")


def find_devices(kind: DeviceKind, environment: Environment, archs: Sequence[str]) -> list[Device]:
    """Return the devices that a check runs on, once each. Raise UnreachableError if none fits."""
    return _FINDERS[kind](environment, archs)


def _no_device(environment: Environment, archs: Sequence[str]) -> list[Device]:
    return [NO_DEVICE]


def _real_gpus(environment: Environment, archs: Sequence[str]) -> list[Device]:
    """Return one GPU of each model that runs one of the archs."""
    return [Device("real", gpu) for gpu in gpus.suited(environment.gpus(), archs)]


_FINDERS: dict[DeviceKind, Callable[[Environment, Sequence[str]], list[Device]]] = {
    "none": _no_device,
    "real": _real_gpus,
}
