"""A cell's top layer: kernels compiled ahead of time, where the library will look for them."""

import json
import shutil
from dataclasses import dataclass

from kmatrix.errors import UnreachableError
from kmatrix.host import gpus
from kmatrix.host.log import Activity
from kmatrix.images.labels import FINGERPRINT
from kmatrix.images.probe import Container, local_gpus
from kmatrix.images.resolved import ResolvedCell
from kmatrix.images.stages import Stage, StageRunner
from kmatrix.matrix.cells import PinnedLibrary
from kmatrix.matrix.warm import shapes, supplied
from kmatrix.probe_client import precompile

_CACHES = "/var/cache/kmatrix"


@dataclass(frozen=True)
class KernelCacheLayer:
    stages: StageRunner
    plan: ResolvedCell
    pinned: PinnedLibrary
    activity: Activity

    def gpus(self) -> list[gpus.Gpu]:
        """Those that will compile the shapes; none where the user has brought a cache."""
        cell = self.plan.cell
        if supplied(self.pinned):
            return []
        try:
            return gpus.suited(local_gpus(self.stages.daemon), cell.base.archs)
        except UnreachableError as error:
            hint = (
                "or fill a folder on a GPU with `verify --here --fill`, and name it in `warm.cache`"
            )
            message = f"its `warm.shapes` are compiled on a GPU, and {error.message}"
            raise UnreachableError(
                message, hint=f"build it on a host that has one; {hint}"
            ) from error

    def build(self, cold: str, tag: str) -> None:
        stages, fingerprint = self.stages, self.plan.fingerprint
        library, listed, used = self.pinned.recipe.library, shapes(self.pinned), self.gpus()
        caches = self.pinned.recipe.spec.caches
        with stages.context() as context:
            (filled := context.path / "caches").mkdir()
            for name, path in supplied(self.pinned).items():
                (filled / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, filled / name)
            for gpu in used:
                site = Container(stages, stages.daemon.require(cold))
                log_path = stages.log_path(f"fill-{fingerprint}-{gpu.arch}")
                doing = f"compiling {len(listed)} shapes on {gpu.name}"
                with stages.store.lock("gpu"), self.activity.logged(doing, log_path) as log:
                    precompile.fill(filled, site, library, listed, gpu, log)
            facts = {
                "format": 1,
                "on": self.plan.cold_fingerprint,
                "fingerprint": fingerprint,
                "shapes": listed,
                "gpus": [gpu.name for gpu in used],
            }
            places = {name: cache.folder or f"{_CACHES}/{name}" for name, cache in caches.items()}
            job = {"module": library.module, "places": places, "facts": facts}
            context.write("job/warm.json", json.dumps(job))
            env = {cache.variable: places[n] for n, cache in caches.items() if cache.variable}
            step = Stage("warm", fingerprint, "adding the compiled kernels", cold, env=env)
            labels = {FINGERPRINT: fingerprint, "kmatrix.warm": "true"}
            stages.run(step, context, self.activity, tag=tag, labels=labels)
