"""A cell as one build, root to image, for `docker buildx bake`.

The builders that `build` uses are run against a workshop that only keeps each step's context. What
they would ask the base between steps, docker/steps/gather.py asks inside the build.
"""

import json
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import cast

import packaging

from kmatrix.daemon import Daemon
from kmatrix.host.log import Activity
from kmatrix.images.bases import BaseBuilder
from kmatrix.images.cell import CellBuilder
from kmatrix.images.inventory import Inventory
from kmatrix.images.resolved import ResolvedCell
from kmatrix.images.stages import BuildContext, Stage, StageRunner
from kmatrix.matrix import dockerfile
from kmatrix.matrix.schema import Base
from kmatrix.once import Once
from kmatrix.resources import DOCKER, list_files
from kmatrix.sources import Fetcher
from kmatrix.sources.wheels import Wheel

_MOUNT = "--mount=type=bind,target=/kmatrix"
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_LENT = ("errors.py", "images/inventory.py", "sources/wheels.py")
_UNKNOWN = {"packages": {}, "markers": {"python_full_version": ""}, "torch": None, "toolkit": {}}


@dataclass(frozen=True)
class _Recorder(StageRunner):
    folder: Path = field(default_factory=Path)
    steps: list[Stage] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)

    def run(
        self,
        step: Stage,
        context: BuildContext,
        activity: Activity,
        *,
        tag: str | None = None,
        labels: Mapping[str, str] | None = None,
        output: Path | None = None,
    ) -> None:
        context.write_lines("job/env.sh", step.script(at_once=1))
        (context.path / "Dockerfile").unlink()
        shutil.move(context.path, self.folder / step.target)
        self.steps.append(step)
        self.labels.update(labels or {})


class _Bases(BaseBuilder):
    def _shared(self, tag: str, build: Callable[[str], None]) -> str:
        """The name of the stage, in place of an image's."""
        self.once(tag, lambda: build(tag))
        return cast(_Recorder, self.stages).steps[-1].target


@dataclass(frozen=True)
class _Cell(CellBuilder):
    wanted: list[str] = field(default_factory=list)

    @cached_property
    def inventory(self) -> Inventory:
        return Inventory(_UNKNOWN)

    def _wheels_for(self, requirements: list[str]) -> list[Path]:
        self.wanted[:] = requirements
        return []

    def _inputs(self, env: dict[str, str], added: list[Path]) -> str:
        return ""  # they are not known before the build

    def _fill(self, context: BuildContext, wheels: list[Path]) -> None:
        super()._fill(context, [])
        job = {"requirements": self.wanted, "locked": self.library.packages}
        context.write("job/wanted.json", json.dumps(job))
        lent = {f"probe/{name}": path for name, path in list_files(DOCKER / "probe").items()}
        files = list_files(Path(packaging.__file__).parent)
        lent |= {f"packaging/{name}": path for name, path in files.items()}
        lent |= {f"kmatrix/{name}": Path(__file__).parents[1] / name for name in _LENT}
        context.add_scripts("lent", lent)
        for package in ("", "images/", "sources/"):
            context.write(f"lent/kmatrix/{package}__init__.py", "")

    def record(self) -> None:
        cell, source = self.plan.cell, self.library.entry
        stages = cast(_Recorder, self.bases.stages)
        if self.tree:
            self._compile(Path())
        self.image(Wheel(Path(), "", "", (), {}), "")
        if not self.tree:
            pattern = rf"(-any|linux\w*_{_MACHINES[cell.base.cpu]}[\w.]*)\.whl$"
            names = [each["name"] for each in source["files"] if re.search(pattern, each["name"])]
            names = names or [source["files"][0]["name"]]  # the build says why it does not suit
            wheels = (self.fetcher.file(self.library.pinned.source, source, name) for name in names)
            BuildContext(stages.folder / "image").add_files("library", wheels)


@dataclass(frozen=True)
class Start:
    """The image that the build starts from."""

    name: str
    user: str
    is_finished: bool = False  # it is the whole base, not only its root


def write(
    plan: ResolvedCell,
    start: Start,
    fetcher: Fetcher,
    activity: Activity,
    folder: Path,
    *,
    isolate: bool,
) -> dict[str, str]:
    """Fill `folder` as a build's context, and return the image's labels.

    `isolate` keeps the library's own code off the network, which BuildKit 0.8 cannot do.
    """
    folder.mkdir(parents=True)
    stages = _Recorder(cast(Daemon, None), fetcher.store, fetcher.packages_only, folder=folder)
    base, identity = plan.cell.base, plan.root.identity
    if start.is_finished:
        base = Base(platform=base.platform, image="finished", archs=base.archs, cpu=base.cpu)
    bases = _Bases(stages, base, identity, lambda: start.name, activity, Once(), lambda *_: False)
    _Cell(plan, bases, fetcher).record()
    compiles = any(step.target == "wheel" for step in stages.steps)
    texts = (_stages(step, compiles=compiles, isolate=isolate) for step in stages.steps)
    (folder / "Dockerfile").write_text("\n".join(texts), encoding="utf-8")
    return stages.labels


def _stages(step: Stage, *, compiles: bool, isolate: bool) -> str:
    name = step.target
    if step.online:
        return _stage(step, name, name, f"source={name}")
    library = "COPY --from=compile /kmatrix-out/files/ /library/\n" * (compiles and name == "image")
    gather = _stage(step, "resolve", f"{name}-gather", f"from={name}-given,rw")
    ours = "compile" if name == "wheel" else name
    work = _stage(step, ours, ours, f"from={name}-whole")
    return "\n".join(
        [
            f"FROM scratch AS {name}-given\nCOPY {name}/ /\n{library}",
            gather.replace('"resolve.sh"', '"gather.sh"'),
            f"FROM scratch AS {name}-whole\nCOPY {name}/ /",
            f"COPY --from={name}-gather /kmatrix-out/more/ /\n",
            re.sub(r"(?m)^RUN ", "RUN --network=none ", work) if isolate else work,
        ]
    )


def _stage(step: Stage, ours: str, name: str, context: str) -> str:
    """A stage of our Dockerfile, under another name, on the step's parent, with another context."""
    _, *lines = dockerfile.stage_lines(dockerfile.render(step.env, step.path), ours)
    mounted = (
        line.replace(_MOUNT, f"{_MOUNT},{context}") if line.startswith("RUN ") else line
        for line in lines
    )
    return "\n".join([f"FROM {step.parent} AS {name}", *mounted, ""])
