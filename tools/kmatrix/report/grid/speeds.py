"""Read kernel speeds from a cell's GPU records, and work out the geometry of their plots."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from kmatrix.records import KERNELS_GPU, Record
from kmatrix.records.summary import CellSummary

_Measured = Annotated[float, Field(ge=0, lt=1e15)]  # the bounds also keep out NaN and infinity
_Model = TypeVar("_Model", bound=BaseModel)

_MAX_INTERVALS = 4  # between the ticks of an axis
_ROUND_STEPS = (1, 2, 2.5, 5, 10, 20)  # times a power of ten


class KernelFigures(BaseModel, frozen=True):
    """What was measured once for a kernel, over all of its shapes."""

    first_call_seconds: _Measured
    compiles: int | None = None  # over a sweep of token counts
    error: _Measured


class KernelSpeed(BaseModel, frozen=True):
    """The timing of one kernel at one shape."""

    kernel: str
    shape: str
    microseconds: _Measured
    spread: _Measured  # the timings' interquartile range, as a share of their median
    rate: _Measured
    unit: str

    @property
    def low(self) -> float:
        """The rate at the left end of the whisker."""
        return self.rate * max(0.0, 1 - self.spread / 2)

    @property
    def high(self) -> float:
        """The rate at the right end of the whisker."""
        return self.rate * (1 + self.spread / 2)


@dataclass(frozen=True)
class Plot:
    """A bar chart of the speeds that share a unit, on an axis that starts at zero."""

    unit: str
    speeds: Sequence[KernelSpeed]

    @property
    def ticks(self) -> list[float]:
        """Round numbers from zero to the first that lies at or beyond every whisker."""
        top = max(1e-9, *(speed.high for speed in self.speeds))  # zero has no logarithm
        power = 10.0 ** math.floor(math.log10(top / _MAX_INTERVALS))
        steps = [multiple * power for multiple in _ROUND_STEPS]
        step = next(step for step in steps if step * _MAX_INTERVALS >= top)
        return [step * index for index in range(math.ceil(top / step) + 1)]

    def position(self, rate: float) -> str:
        """Return where a rate lies on the axis, as a percentage for SVG."""
        return f"{100 * rate / self.ticks[-1]:.2f}%"


@dataclass(frozen=True)
class DeviceSpeeds:
    """All that was measured on one kind of GPU with one driver."""

    gpu: str
    arch: str
    driver: str
    speeds: Sequence[KernelSpeed]
    kernels: Mapping[str, KernelFigures]

    @property
    def plots(self) -> list[Plot]:
        """A plot for each unit, such as TFLOP/s and GB/s."""
        by_unit: dict[str, list[KernelSpeed]] = {}
        for speed in self.speeds:
            by_unit.setdefault(speed.unit, []).append(speed)
        return [Plot(unit, speeds) for unit, speeds in by_unit.items()]


def devices(summary: CellSummary) -> list[DeviceSpeeds]:
    """Return the figures of each GPU on which a kernel of the cell was timed."""
    record = summary.found.get(KERNELS_GPU)
    if not isinstance(record, Record):
        return []
    return [device for device in map(_read_device, record.data["devices"]) if device.speeds]


def format_figure(value: float) -> str:
    """Format a number with three significant digits, or with every digit before the point."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _read_device(data: Mapping[str, Any]) -> DeviceSpeeds:
    """Read one GPU's figures. Invalid ones, as another machine may write, are dropped."""
    speeds = []
    if isinstance(data.get("speeds"), list):
        for value in data["speeds"]:
            if speed := _validated(KernelSpeed, value):
                speeds.append(speed)
    kernels = {}
    if isinstance(data.get("kernels"), dict):
        for name, value in data["kernels"].items():
            if figures := _validated(KernelFigures, value):
                kernels[name] = figures
    return DeviceSpeeds(
        gpu=str(data.get("gpu") or ""),
        arch=str(data.get("arch") or ""),
        driver=str(data.get("driver") or ""),
        speeds=speeds,
        kernels=kernels,
    )


def _validated(model: type[_Model], value: Any) -> _Model | None:
    try:
        return model.model_validate(value)
    except ValidationError:
        return None
