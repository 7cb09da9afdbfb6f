"""`verify --image`: an image that was built elsewhere, by us or not."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from kmatrix.daemon import Image, transfer
from kmatrix.errors import InputError, KmatrixError, UnreachableError
from kmatrix.host.log import Activity, ProgressReporter
from kmatrix.images.labels import FINGERPRINT
from kmatrix.images.probe import Container
from kmatrix.images.stages import StageRunner
from kmatrix.matrix.cells import Cell
from kmatrix.matrix.library import PortableRecipe
from kmatrix.project.project import OfflineResolver
from kmatrix.records import CellResult
from kmatrix.store import digest
from kmatrix.verify.discovery import DiscoveryOptions, InstalledLibrary, discover
from kmatrix.verify.images import runner_for
from kmatrix.verify.target import CheckTarget


@dataclass(frozen=True)
class AnyImage:
    stages: StageRunner
    name: str
    image: Image
    watcher: ProgressReporter
    known: (
        OfflineResolver | None
    )  # a matrix, if there is one: a cell's image is held to that cell's terms

    @classmethod
    def open(
        cls,
        stages: StageRunner,
        name: str,
        watcher: ProgressReporter,
        known: OfflineResolver | None,
    ) -> "AnyImage":
        if not name or name.startswith("-") or name != "".join(name.split()):
            raise InputError(f"{name!r} is not an image's name")
        if not (image := stages.daemon.image(name)):
            if stages.packages_only:
                raise UnreachableError(f"{name} is not here, and --packages-only pulls nothing")
            path = stages.log_path(f"pull-{digest(name)[:12]}")
            with Activity(name, watcher).logged("pulling it", path) as log:
                image = transfer.pull(stages.daemon, name, stages.daemon.cpu, log.write)
        if not image.is_complete:
            # Docker would hide its labels and its user, which decide how it is checked.
            image = stages.daemon.require(name)
        return cls(stages, name, image, watcher, known)

    def find(
        self, libraries: Sequence[PortableRecipe], request: DiscoveryOptions
    ) -> list[InstalledLibrary]:
        labels = self.image.labels
        ours = [e for e in request.select(libraries) if e.name == labels.get("kmatrix.library")]
        if cell := self._cell():
            return [
                InstalledLibrary(request.apply_to(CheckTarget.of(cell, labels[FINGERPRINT])), [])
            ]
        if ours and labels.get(FINGERPRINT) and labels.get("kmatrix.archs"):
            archs = tuple(labels["kmatrix.archs"].split(","))
            toolchain = labels.get("kmatrix.toolchain") == "true"
            subject = CheckTarget(ours[0], archs, toolchain, labels[FINGERPRINT])
            return [InstalledLibrary(request.apply_to(subject), [])]
        path = self.stages.log_path(f"survey-{self.image.id[-12:]}")
        with Activity(self.name, self.watcher).logged("looking for libraries", path) as log:
            site = Container(self.stages, self.image, ours=False)
            return discover(site, self.name, libraries, request, log)

    def verify(self, found: InstalledLibrary) -> CellResult:
        cell, stages = self._cell(), self.stages
        name = cell.id if cell else f"{found.target.library.name}-image"
        engines = self.known.engines(cell) if self.known and cell else []
        rungs = runner_for(
            stages, found.target, self.image, engines, Activity(self.name, self.watcher)
        )
        result = found.result(name, rungs.run(again=True), stages.store)
        result.tags = [self.name]
        result.about = {"image": rungs.image, "digests": list(self.image.digests)}
        self.watcher.done(self.name, result.verdict.status)
        return result

    def _cell(self) -> Cell | None:
        known, labels = self.known, self.image.labels
        for cell in known.project.matrix.cells if known else ():
            if known and any(
                library.recipe.name == labels.get("kmatrix.library") for library in cell.libraries
            ):
                with contextlib.suppress(KmatrixError):  # one that cannot be planned is not it
                    if known.plan(cell).fingerprint == labels.get(FINGERPRINT):
                        return cell
        return None
