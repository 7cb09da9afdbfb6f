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
    environment: protocol.Environment,
    library: PortableRecipe,
    shapes: Sequence[Shape],
    gpu: Gpu,
    log: Log,
    vendored: str | None = None,
) -> dict[str, float]:
    """Compile the shapes, and copy each of the library's caches to a subfolder of `folder`.

    Returns how many seconds each shape's first call took. `vendored` is the folder of an engine's
    copy of the library, to use in place of the installed one.
    """
    if not library.spec["caches"] or cases_file("kernels-gpu") not in library.files:
        needs = f"`caches` and {cases_file('kernels-gpu')}"
        raise InputError(f"the recipe {library.name} cannot compile shapes: it needs {needs}")
    job = library.job("kernels-gpu", [gpu.target]) | {"fill": shapes, "vendored": vendored}
    with protocol.started(environment, job, library.files, log, gpu) as probe:
        answer = probe.answer()
        for case in answer["cases"]:
            if case["status"] == "passed":
                continue
            if case.get("cause") == "needs a GPU":
                raise UnreachableError(case["reason"])
            raise BuildError(f"{case['name']}: {case['reason']}", log=log.path)
        probe.channel.fetch(answer["data"]["folder"], folder)
    return dict(answer["data"]["cold_seconds"])
