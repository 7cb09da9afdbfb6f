"""Write a cell's layers as one Dockerfile with its context, for `docker buildx bake`.

On the daemon each stage is a build of its own, and between two of them the host looks into the base
and downloads the wheels that it lacks. Bake runs a single build, so each offline stage is given an
online one before it, in which docker/steps/gather.py does that work.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import packaging

from kmatrix.host.log import Activity
from kmatrix.images.build_context import BuildContext
from kmatrix.images.inventory import Inventory
from kmatrix.images.labels import library_labels
from kmatrix.images.layers import Stage
from kmatrix.images.library_layers import KernelCacheLayer, LibraryLayer
from kmatrix.images.resolved import ResolvedCell
from kmatrix.images.wheel_builder import fetch_tree
from kmatrix.matrix import dockerfile
from kmatrix.resources import PACKAGE, read_files, shipped
from kmatrix.sources import Fetcher
from kmatrix.sources.wheels import Wheel

_CONTEXT_MOUNT = "--mount=type=bind,target=/kmatrix"
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
# The modules of this package that gather.py imports inside the build.
_LENT = ("errors.py", "images/inventory.py", "sources/wheels.py")
# Neither is known before the build. gather.py completes build.json; their labels stay empty.
_UNKNOWN_WHEEL = Wheel(path=Path(), name="", version="", requires=(), files={})
_UNKNOWN_BASE = Inventory(
    {"packages": {}, "markers": {"python_full_version": ""}, "torch": None, "toolkit": {}}
)


@dataclass(frozen=True)
class StartImage:
    """The image that a baked build starts from."""

    name: str
    user: str
    is_finished: bool = False  # it is the finished base, and not just that base's root


@dataclass(frozen=True)
class BakeContext:
    """Writes the context of one bake target: a Dockerfile, and a folder for each of its stages."""

    folder: Path
    fetcher: Fetcher
    activity: Activity
    isolate: bool  # keep the library's own code off the network, which BuildKit 0.8 cannot do

    def write(self, resolved: ResolvedCell, start: StartImage) -> dict[str, str]:
        """Fill the folder for a cell that has no kernel cache, and return its image's labels."""
        self.folder.mkdir(parents=True)
        texts: list[str] = []
        labels: dict[str, str] = {}
        parent = start.name
        for layer in resolved.layers:
            assert not isinstance(layer, KernelCacheLayer)
            if isinstance(layer, LibraryLayer):
                texts += self._write_library(layer, parent)
                labels |= library_labels(layer, resolved.root, _UNKNOWN_WHEEL, _UNKNOWN_BASE)
            elif start.is_finished:
                continue
            else:
                self._context_for(layer.stage)
                texts.append(_online_text(layer.stage, parent))
            parent = layer.stage.target
        (self.folder / "Dockerfile").write_text("\n".join(texts), encoding="utf-8")
        return labels

    def _write_library(self, layer: LibraryLayer, parent: str) -> list[str]:
        """Write the folders of a library's stages, and return their parts of the Dockerfile."""
        texts = []
        tree = fetch_tree(layer, self.fetcher, self.activity)
        if tree:
            requirements = layer.build_requirements(tree.path)
            context = self._offline_context_for(layer.wheel_stage, layer, requirements)
            tree.copy_to(context.path / "src", link=False)  # these files are the user's to edit
            texts.append(self._offline_text(layer.wheel_stage, "compile", parent))

        # warm.sh is told that the hash of its inputs is unknown, so that it caches nothing.
        stage = replace(layer.stage, variables={**layer.stage.variables, "KMATRIX_INPUTS": ""})
        context = self._offline_context_for(stage, layer, layer.extra_requirements)
        context.write("job/build.json", layer.build_json(_UNKNOWN_WHEEL, _UNKNOWN_BASE.versions))
        if not tree:
            context.add_files("library", self._prebuilt_wheels(layer))
        compiled = ["COPY --from=compile /kmatrix-out/files/ /library/"] if tree else []
        texts.append(self._offline_text(stage, "image", parent, compiled))
        return texts

    def _context_for(self, stage: Stage) -> BuildContext:
        """Start the folder that a stage mounts in place of the whole context."""
        context = BuildContext.create(self.folder / stage.target, self.fetcher.store)
        context.write_job(stage, shared_by=1)
        return context

    def _offline_context_for(
        self, stage: Stage, layer: LibraryLayer, requirements: Sequence[str]
    ) -> BuildContext:
        """Start the folder of a library's stage, with what gather.py needs to complete it."""
        context = self._context_for(stage)
        context.add_recipe(layer.pinned.recipe)
        context.add_wheels([])
        wanted = {"requirements": requirements, "locked": layer.packages}
        context.write("job/wanted.json", json.dumps(wanted))
        _lend_modules(context)
        return context

    def _prebuilt_wheels(self, layer: LibraryLayer) -> list[Path]:
        """Fetch each of the source's wheels that may suit the base. gather.py chooses one."""
        names = [file["name"] for file in layer.entry["files"]]
        pattern = rf"(-any|linux\w*_{_MACHINES[layer.base.cpu]}[\w.]*)\.whl$"
        # If none suits, take any, so that the build says why it does not.
        suitable = [name for name in names if re.search(pattern, name)] or names[:1]
        return [self.fetcher.file(layer.pinned.source, layer.entry, name) for name in suitable]

    def _offline_text(
        self, stage: Stage, work_stage: str, parent: str, more_inputs: Sequence[str] = ()
    ) -> str:
        """Return the four Dockerfile stages that stand for one offline stage.

        TARGET-given holds what the host wrote, and what the COPY lines in `more_inputs` add.
        TARGET-gather downloads what the base lacks, TARGET-whole puts the two together, and our
        Dockerfile's `work_stage` runs on that.
        """
        target = stage.target
        gather = _stage_text(
            stage, "resolve", f"{target}-gather", parent, f"from={target}-given,rw"
        )
        work = _stage_text(stage, work_stage, work_stage, parent, f"from={target}-whole")
        if self.isolate:
            work = re.sub(r"(?m)^RUN ", "RUN --network=none ", work)
        lines = [
            f"FROM scratch AS {target}-given",
            f"COPY {target}/ /",
            *more_inputs,
            "",
            gather.replace('"resolve.sh"', '"gather.sh"'),
            f"FROM scratch AS {target}-whole",
            f"COPY {target}/ /",
            f"COPY --from={target}-gather /kmatrix-out/more/ /",
            "",
            work,
        ]
        return "\n".join(lines)


def _online_text(stage: Stage, parent: str) -> str:
    """Return the Dockerfile stage of a base's layer, which fetches for itself what it needs."""
    return _stage_text(stage, stage.target, stage.target, parent, f"source={stage.target}")


def _stage_text(stage: Stage, original: str, name: str, parent: str, mount: str) -> str:
    """Return a copy of our Dockerfile's stage `original`, under another name and on `parent`.

    `mount` holds the options that say what the copy mounts at /kmatrix.
    """
    _, *body = dockerfile.stage_lines(dockerfile.render(stage.env, stage.path), original)
    lines = [
        line.replace(_CONTEXT_MOUNT, f"{_CONTEXT_MOUNT},{mount}")
        if line.startswith("RUN ")
        else line
        for line in body
    ]
    return "\n".join([f"FROM {parent} AS {name}", *lines, ""])


def _lend_modules(context: BuildContext) -> None:
    """Add the modules that gather.py imports, so that it decides as the host would."""
    context.add_scripts("lent/probe", shipped("probe"))
    context.add_scripts("lent/packaging", read_files(Path(packaging.__file__).parent))
    context.add_scripts("lent/kmatrix", {name: (PACKAGE / name).read_bytes() for name in _LENT})
    # The real `__init__.py` files would import the rest of kmatrix.
    for folder in ("kmatrix", "kmatrix/images", "kmatrix/sources"):
        context.write(f"lent/{folder}/__init__.py", "")
