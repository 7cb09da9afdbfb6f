"""Build cells side by side, verify each, and move the tags that its verdict allows."""

import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from kmatrix.build import reuse
from kmatrix.build.resolver import Resolver
from kmatrix.catalog import tags
from kmatrix.daemon import Image
from kmatrix.errors import BuildError, KmatrixError, MachineError, UnreachableError
from kmatrix.host import gpus, process
from kmatrix.host.log import Activity
from kmatrix.images.cell import CellBuilder
from kmatrix.images.labels import FINGERPRINT
from kmatrix.images.lookup import find_image
from kmatrix.images.resolved import ResolvedCell
from kmatrix.images.stages import StageRunner
from kmatrix.matrix.cells import Cell
from kmatrix.project import status, summaries
from kmatrix.project.project import NotLocked, OfflineResolver
from kmatrix.records import CellResult, NoImageReason, Verdict
from kmatrix.verify.images import runner_for
from kmatrix.verify.result_store import Built, ResultStore
from kmatrix.verify.target import CheckTarget


@dataclass(frozen=True)
class BuildRun:
    resolver: Resolver
    verify_only: bool = False
    needs_wheels: bool = False
    upto: str | None = None  # run only this check and those that it needs
    pulls: bool = False  # have the image here, also if it is published with current records
    is_alone: Callable[[], bool] = lambda: False  # which leaves cores for its checks to overlap

    @property
    def stages(self) -> StageRunner:
        return self.resolver.stages

    @property
    def result_store(self) -> ResultStore:
        return ResultStore(self.stages.store)

    def build_all(self, cells: Sequence[Cell], jobs: int) -> list[CellResult]:
        done: list[Cell] = []
        run = replace(self, is_alone=lambda: min(jobs, len(cells) - len(done)) == 1)

        def one(cell: Cell) -> CellResult:
            result = run.build_cell(cell)
            done.append(cell)
            return result

        with ThreadPoolExecutor(jobs) as pool:
            try:
                return list(pool.map(one, cells))
            except BaseException:
                process.interrupt()
                raise

    def build_cell(self, cell: Cell) -> CellResult:
        process.check_interrupt()
        plan = None
        try:
            plan = (
                OfflineResolver(self.resolver.project) if self.verify_only else self.resolver
            ).plan(cell)
            if not cell.trial:
                summaries.record_first_seen(self.stages.store, cell.id, plan.fingerprint)
            result = self._verified(plan)
            self.result_store.note_no_image(cell, None)
        except KmatrixError as error:
            result = self._stopped(cell, plan, error)
        except OSError as error:  # a full or read-only disk, above all
            result = self._stopped(cell, plan, MachineError(str(error)))
        for library in cell.libraries:
            if not library.trial and (
                moved := self.resolver.moved_tag(library.source_name, library.source)
            ):
                result.notes.append(moved)
        self.resolver.watcher.done(cell.id, result.verdict.status)
        return result

    def _verified(self, plan: ResolvedCell) -> CellResult:
        stages, cell, fingerprint = self.stages, plan.cell, plan.fingerprint
        with stages.store.lock("cell", fingerprint):
            engines = self.resolver.engines(cell)
            activity = Activity(cell.id, self.resolver.watcher)
            if adopted := self._adopt(plan, activity):
                return adopted
            image, built, rebuilt = self._image(plan)
            rungs = runner_for(stages, CheckTarget.of(cell, fingerprint), image, engines, activity)
            self.result_store.note_built(fingerprint, built)
            summaries.note_labels(stages.store, built.config, image.labels)
            overlap = self.is_alone() and stages.threads > 1
            verdict = rungs.run(again=self.verify_only, upto=self.upto, overlap=overlap)
            self._move_alias(cell, image, verdict)
            built = replace(built, tags=sorted(stages.daemon.require(image.id).tags))
            self.result_store.note_built(fingerprint, built)
        result = status.with_image(stages.store, plan, built, verdict)
        result.rebuilt = rebuilt
        return result

    def _adopt(self, plan: ResolvedCell, activity: Activity) -> CellResult | None:
        """The first image published under a fingerprint stands in for every other.

        If its records leave nothing to run, that is the result. Otherwise it is pulled.
        """
        stages, remote, cell, fingerprint = (
            self.stages,
            self.resolver.remote,
            plan.cell,
            plan.fingerprint,
        )
        if not remote or not (published := remote.image(fingerprint)):
            return None
        if tags.image(fingerprint) not in remote.tags:  # published since this run began
            remote.refresh_tags()
        reuse.take_records(remote, fingerprint, published, stages.store)
        card = published.describe(summaries.planned(self.resolver, cell))
        summaries.note_published(stages.store, replace(card, repository=remote.repo.name))
        if (own := find_image(stages, plan)) and stages.config_digest(own) == published.id:
            return None
        card = card.with_records(self.result_store.records(published.id))
        usable = gpus.detect() if stages.daemon.data_folder else []
        if self.verify_only or self.pulls or reuse.unanswered(card, usable):
            tag = cell.tag(fingerprint)
            reuse.pull(remote, stages, activity, published, tag, "pulling the published image")
            return None
        name = remote.repo.at(str(card.tag) if card.tag in remote.tags else tags.image(fingerprint))
        built = Built(published.id, [name], *self._kept_wheel(plan))
        if self.needs_wheels:
            (path,) = self._builder(plan).wheels()  # a stored build names one wheel
            built = replace(built, wheel=self._in_store(path))
        self.result_store.note_built(fingerprint, built)
        result = status.with_image(stages.store, plan, built, card.verdict)
        result.notes.append("it is published with current records; --pull would fetch it")
        return result

    def _kept_wheel(self, plan: ResolvedCell) -> tuple[str | None, list[str]]:
        known = self.result_store.built(plan.fingerprint)
        return (known.wheel, known.notes) if known else (None, [])

    def _builder(self, plan: ResolvedCell) -> CellBuilder:
        if remote := self.resolver.remote:
            for wheel_key in plan.wheel_keys:
                reuse.take_wheel(remote, wheel_key, self.stages.store)
        bases = self.resolver.bases(plan.cell, plan.root)
        return CellBuilder(plan, bases, self.resolver.project.fetcher)

    def _in_store(self, path: Path) -> str:
        return path.relative_to(self.stages.store.root).as_posix()

    def _image(self, plan: ResolvedCell) -> tuple[Image, Built, bool]:
        stages, tag = self.stages, plan.cell.tag(plan.fingerprint)
        image = find_image(stages, plan)
        wheel, notes = self._kept_wheel(plan)
        rebuilt = image is None
        if rebuilt:
            self.result_store.forget_built(plan.fingerprint)
        if rebuilt and self.verify_only:
            raise NotLocked(f"there is no image {tag}")
        if rebuilt or (self.needs_wheels and not (wheel and stages.store.path(wheel).exists())):
            builder = self._builder(plan)
            # The source comes first: it is quick to get, and a base is not.
            (wheel_key,) = plan.wheel_keys  # a stored build names one wheel
            if not stages.store.path("wheels", wheel_key).is_dir() or not self.resolver.remote:
                notes = builder.source_notes()
            (path,) = builder.wheels()
            wheel = self._in_store(path)
            if rebuilt:
                builder.image([path], tag)
        image = image or stages.daemon.require(tag)
        stages.track_tag(tag)
        stages.daemon.tag(image, tag)
        return (
            image,
            Built(stages.config_digest(image), sorted({*image.tags, tag}), wheel, notes),
            rebuilt,
        )

    def _move_alias(self, cell: Cell, image: Image, verdict: Verdict) -> None:
        """`kmatrix:CELL` is only ever on an image that passed, built as the matrix declares."""
        daemon, alias = self.stages.daemon, cell.tag()
        if cell.trial:
            return
        if verdict.verified:
            earlier = daemon.image(alias)
            self.stages.track_tag(alias)
            daemon.tag(image, alias)
            if earlier and earlier.id != image.id:
                self.result_store.forget_tag(earlier.labels.get(FINGERPRINT, ""), alias)
        elif verdict.status == "failed" and alias in image.tags:
            daemon.untag(alias)

    def _stopped(self, cell: Cell, plan: ResolvedCell | None, error: KmatrixError) -> CellResult:
        store, fingerprint = self.stages.store, plan.fingerprint if plan else None
        if isinstance(error, NotLocked):
            setback = NoImageReason(
                "unbuilt", "`kmatrix build` has not made its image", fingerprint
            )
        elif isinstance(error, BuildError):
            log = error.log.relative_to(store.root).as_posix() if error.log else None
            setback = NoImageReason("failed", str(error), fingerprint, log, error.shell)
            self.result_store.note_no_image(cell, setback)
        elif isinstance(error, UnreachableError):
            setback = NoImageReason("skipped", str(error), fingerprint)
            self.result_store.note_no_image(cell, setback)
        else:  # bad input, or the machine's fault: no verdict on the cell, so nothing is stored
            setback = NoImageReason("unbuilt", str(error), fingerprint)
        result = status.without_image(store, cell, setback)
        result.exit_status = 0 if isinstance(error, UnreachableError) else error.exit_status
        return result


def deliver_wheels(results: Sequence[CellResult], folder: Path) -> list[Path]:
    """Two cells' wheels often share a name, so each of several cells gets a folder of its own."""
    ready = [each for each in results if each.wheel and each.verdict.status != "failed"]
    for result in ready:
        assert result.wheel
        target = (folder if len(results) == 1 else folder / result.id).resolve()
        target.mkdir(parents=True, exist_ok=True)
        partial = Path(shutil.copyfile(result.wheel, target / f".{result.wheel.name}.part"))
        result.wheel = partial.replace(target / result.wheel.name)
        if len(list(target.glob(f"{result.wheel.name.partition('-')[0]}-*.whl"))) > 1:
            result.notes.append(f"{target} also holds another version of this wheel")
    return [result.wheel for result in ready if result.wheel]
