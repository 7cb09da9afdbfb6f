"""What the kernel tests measured, for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any, TextIO

from kmatrix.console.text import plain, table

_HEADER = ("kernel", "shape", "time", "spread", "rate", "first call", "sweep", "error")


def measured(device: Mapping[str, Any], stream: TextIO) -> Iterator[str]:
    rows, named = [], set()
    for speed in device.get("speeds", ()):
        kernel = device["kernels"][speed["kernel"]]
        compiles = "-" if kernel["compiles"] is None else f"{kernel['compiles']} compiled"
        once = (f"{kernel['first_call_seconds']:.1f} s", compiles, f"{kernel['error']:.1e}")
        times = (f"{speed['microseconds']:.1f} us", f"{speed['spread']:.1%}")
        rate = f"{speed['rate']:.0f} {speed['unit']}"
        shown = ("", "", "") if speed["kernel"] in named else once
        rows.append((speed["kernel"], speed["shape"], *times, rate, *shown))
        named.add(speed["kernel"])
    warm = [
        (f"warm {name}", f"first call {seconds * 1e3:.1f} ms")
        for name, seconds in device.get("warm_seconds", {}).items()
    ]
    if rows or warm:
        yield plain(f"on {device['gpu']}, driver {device['driver'] or 'unknown'}:")
    yield from table([_HEADER, *rows], stream).splitlines() if rows else ()
    yield from table(warm, stream).splitlines() if warm else ()
