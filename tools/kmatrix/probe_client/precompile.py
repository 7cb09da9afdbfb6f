"""Compile kernels at listed shapes on a GPU, and bring back the library's caches."""

from collections.abc import Sequence
from pathlib import Path

from kmatrix.errors import BuildError, InputError, UnreachableError
from kmatrix.host.gpus import Gpu
from kmatrix.host.log import Log
from kmatrix.matrix.library import PortableRecipe, Shape, cases_file
from kmatrix.probe_client import protocol


def fill(
    folder: Path,
    site: protocol.Environment,
    library: PortableRecipe,
    shapes: Sequence[Shape],
    gpu: Gpu,
    log: Log,
    vendored: str | None = None,
) -> dict[str, float]:
    """`folder` gets a subfolder for each cache. Returns the seconds of each shape's first call."""
    if not library.spec["caches"] or cases_file("kernels-gpu") not in library.files:
        needs = f"`caches` and {cases_file('kernels-gpu')}"
        raise InputError(f"the recipe {library.name} cannot compile shapes: it needs {needs}")
    job = library.job("kernels-gpu", [gpu.target]) | {"fill": shapes, "vendored": vendored}
    with protocol.started(site, job, library.folder, log, gpu) as running:
        answer = running.answer()
        for case in (each for each in answer["cases"] if each["status"] != "passed"):
            if case.get("cause") == "needs a GPU":
                raise UnreachableError(case["reason"])
            raise BuildError(f"{case['name']}: {case['reason']}", log=log.path)
        running.channel.fetch(answer["data"]["folder"], folder)
    return dict(answer["data"]["cold_seconds"])
