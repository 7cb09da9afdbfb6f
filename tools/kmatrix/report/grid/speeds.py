"""Kernel speeds from a card's GPU records, and the geometry of their plots."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from kmatrix.records import KERNELS_GPU, Record
from kmatrix.records.summary import CellSummary

_Measured = Annotated[float, Field(ge=0, lt=1e15)]
_Model = TypeVar("_Model", bound=BaseModel)


class Kernel(BaseModel, frozen=True):
    first_call_seconds: _Measured
    compiles: int | None = None  # over a sweep of token counts
    error: _Measured


class Speed(BaseModel, frozen=True):
    kernel: str
    shape: str
    microseconds: _Measured
    spread: _Measured  # the timings' interquartile range, as a share of their median
    rate: _Measured
    unit: str

    @property
    def low(self) -> float:
        return self.rate * max(0.0, 1 - self.spread / 2)

    @property
    def high(self) -> float:
        return self.rate * (1 + self.spread / 2)


@dataclass(frozen=True)
class Plot:
    """Bars of one unit, on an axis that starts at zero."""

    unit: str
    speeds: Sequence[Speed]

    @property
    def ticks(self) -> list[float]:
        top = max(1e-9, *(speed.high for speed in self.speeds))
        power = 10.0 ** math.floor(math.log10(top / 4))
        step = next(each * power for each in (1, 2, 2.5, 5, 10, 20) if each * power * 4 >= top)
        return [step * index for index in range(math.ceil(top / step) + 1)]

    def at(self, rate: float) -> str:
        return f"{100 * rate / self.ticks[-1]:.2f}%"


@dataclass(frozen=True)
class Device:
    gpu: str
    arch: str
    driver: str
    speeds: Sequence[Speed]
    kernels: Mapping[str, Kernel]

    @property
    def plots(self) -> list[Plot]:
        units = dict.fromkeys(speed.unit for speed in self.speeds)
        return [Plot(unit, [each for each in self.speeds if each.unit == unit]) for unit in units]


def devices(card: CellSummary) -> list[Device]:
    """Those with figures. Another machine wrote them, so one that makes no sense is left out."""
    record = card.found.get(KERNELS_GPU)
    found = []
    for each in record.data["devices"] if isinstance(record, Record) else ():
        gpu, arch, driver = (str(each.get(key) or "") for key in ("gpu", "arch", "driver"))
        timed, tried = each.get("speeds"), each.get("kernels")
        speeds = [s for v in timed if (s := _read(Speed, v))] if isinstance(timed, list) else []
        named = tried.items() if isinstance(tried, dict) else ()
        kernels = {name: kernel for name, value in named if (kernel := _read(Kernel, value))}
        if speeds:
            found.append(Device(gpu, arch, driver, speeds, kernels))
    return found


def _read(kind: type[_Model], value: Any) -> _Model | None:
    try:
        return kind.model_validate(value)
    except ValidationError:
        return None


def figure(value: float) -> str:
    """Three significant digits, and every digit before the point."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
