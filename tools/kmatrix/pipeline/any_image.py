"""`verify --image`: an image that was built elsewhere, by us or not."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from kmatrix.daemon import Image, transfer
from kmatrix.errors import InputError, KmatrixError, UnreachableError
from kmatrix.host.log import Activity, Watcher
from kmatrix.images.labels import FINGERPRINT
from kmatrix.images.probe import Container
from kmatrix.images.workshop import Workshop
from kmatrix.matrix.cells import Cell
from kmatrix.matrix.library import Library
from kmatrix.pipeline.here import result_of
from kmatrix.pipeline.project import Known
from kmatrix.records import CellResult
from kmatrix.store import digest
from kmatrix.verify.images import ladder
from kmatrix.verify.subject import Subject
from kmatrix.verify.survey import Found, Request, survey


@dataclass(frozen=True)
class AnyImage:
    shop: Workshop
    name: str
    image: Image
    watcher: Watcher
    known: Known | None  # a matrix, if there is one: a cell's image is held to that cell's terms

    @classmethod
    def open(cls, shop: Workshop, name: str, watcher: Watcher, known: Known | None) -> "AnyImage":
        if not name or name.startswith("-") or name != "".join(name.split()):
            raise InputError(f"{name!r} is not an image's name")
        if not (image := shop.daemon.image(name)):
            if shop.packages_only:
                raise UnreachableError(f"{name} is not here, and --packages-only pulls nothing")
            path = shop.log_path(f"pull-{digest(name)[:12]}")
            with Activity(name, watcher).logged("pulling it", path) as log:
                image = transfer.pull(shop.daemon, name, shop.daemon.cpu, log.write)
        if not image.is_complete:
            # Docker would hide its labels and its user, which decide how it is checked.
            image = shop.daemon.require(name)
        return cls(shop, name, image, watcher, known)

    def find(self, libraries: Sequence[Library], request: Request) -> list[Found]:
        labels = self.image.labels
        ours = [e for e in request.among(libraries) if e.name == labels.get("kmatrix.library")]
        if cell := self._cell():
            return [Found(request.applied(Subject.of(cell, labels[FINGERPRINT])), [])]
        if ours and labels.get(FINGERPRINT) and labels.get("kmatrix.archs"):
            archs = tuple(labels["kmatrix.archs"].split(","))
            toolchain = labels.get("kmatrix.toolchain") == "true"
            subject = Subject(ours[0], archs, toolchain, labels[FINGERPRINT])
            return [Found(request.applied(subject), [])]
        path = self.shop.log_path(f"survey-{self.image.id[-12:]}")
        with Activity(self.name, self.watcher).logged("looking for libraries", path) as log:
            site = Container(self.shop, self.image, ours=False)
            return survey(site, self.name, libraries, request, log)

    def verify(self, found: Found) -> CellResult:
        cell, shop = self._cell(), self.shop
        name = cell.id if cell else f"{found.subject.library.name}-image"
        engines = self.known.engines(cell) if self.known and cell else []
        rungs = ladder(shop, found.subject, self.image, engines, Activity(self.name, self.watcher))
        result = result_of(name, found, rungs.climb(again=True), shop.store)
        result.tags = [self.name]
        result.about = {"image": rungs.key, "digests": list(self.image.digests)}
        self.watcher.done(self.name, result.verdict.status)
        return result

    def _cell(self) -> Cell | None:
        known, labels = self.known, self.image.labels
        for cell in known.project.matrix.cells if known else ():
            if known and cell.recipe.name == labels.get("kmatrix.library"):
                with contextlib.suppress(KmatrixError):  # one that cannot be planned is not it
                    if known.plan(cell).fingerprint == labels.get(FINGERPRINT):
                        return cell
        return None
