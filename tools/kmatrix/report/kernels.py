"""Format what the kernel tests measured on a GPU, for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any, TextIO

from kmatrix.console.text import plain, table

_HEADER = ("kernel", "shape", "time", "spread", "rate", "first call", "sweep", "error")


def measurements(device: Mapping[str, Any], stream: TextIO) -> Iterator[str]:
    """Yield the lines that show one GPU's figures, or nothing if it has none."""
    speeds = list(_speed_rows(device))
    precompiled = [
        (f"warm {name}", f"first call {seconds * 1e3:.1f} ms")
        for name, seconds in device.get("warm_seconds", {}).items()
    ]
    if speeds or precompiled:
        yield plain(f"on {device['gpu']}, driver {device['driver'] or 'unknown'}:")
    if speeds:
        yield from table([_HEADER, *speeds], stream).splitlines()
    if precompiled:
        yield from table(precompiled, stream).splitlines()


def _speed_rows(device: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    """Yield a row for each timed shape. Figures of a whole kernel stand in its first row only."""
    seen = set()
    for speed in device.get("speeds", ()):
        name = speed["kernel"]
        per_kernel = ("", "", "") if name in seen else _kernel_columns(device["kernels"][name])
        seen.add(name)
        yield (
            name,
            speed["shape"],
            f"{speed['microseconds']:.1f} us",
            f"{speed['spread']:.1%}",
            f"{speed['rate']:.0f} {speed['unit']}",
            *per_kernel,
        )


def _kernel_columns(kernel: Mapping[str, Any]) -> tuple[str, str, str]:
    sweep = "-" if kernel["compiles"] is None else f"{kernel['compiles']} compiled"
    return f"{kernel['first_call_seconds']:.1f} s", sweep, f"{kernel['error']:.1e}"
