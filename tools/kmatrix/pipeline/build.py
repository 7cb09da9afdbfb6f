"""Build cells side by side, verify each, and move the tags that its verdict allows."""

import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from kmatrix.daemon import Image
from kmatrix.errors import BuildError, KmatrixError, MachineError, UnreachableError
from kmatrix.host import gpus, process
from kmatrix.host.log import Activity
from kmatrix.images.cell import CellBuilder
from kmatrix.images.labels import FINGERPRINT
from kmatrix.images.plan import Plan
from kmatrix.images.workshop import Workshop
from kmatrix.matrix.cells import REPOSITORY, Cell
from kmatrix.pipeline import cards, status
from kmatrix.pipeline.project import Known, NotLocked
from kmatrix.pipeline.publishing import reuse, tags
from kmatrix.pipeline.resolver import Resolver
from kmatrix.records import CellResult, Verdict
from kmatrix.sources.wheels import Wheel
from kmatrix.verify.images import ladder
from kmatrix.verify.ledger import Built, Ledger, Setback
from kmatrix.verify.subject import Subject


def find_image(shop: Workshop, plan: Plan) -> Image | None:
    """Under this cell's name or another: a name is only an alias."""
    daemon, fingerprint = shop.daemon, plan.fingerprint
    if own := daemon.image(plan.cell.tag(fingerprint)):
        return own
    images = map(daemon.image, daemon.tags(f"{REPOSITORY}:*-{fingerprint}"))
    return next((i for i in images if i and i.labels.get(FINGERPRINT) == fingerprint), None)


@dataclass(frozen=True)
class Run:
    resolver: Resolver
    verify_only: bool = False
    needs_wheels: bool = False
    upto: str | None = None  # run only this check and those that it needs
    pulls: bool = False  # have the image here, also if it is published with current records
    is_alone: Callable[[], bool] = lambda: False  # which leaves cores for its checks to overlap

    @property
    def shop(self) -> Workshop:
        return self.resolver.shop

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.shop.store)

    def all(self, cells: Sequence[Cell], jobs: int) -> list[CellResult]:
        done: list[Cell] = []
        run = replace(self, is_alone=lambda: min(jobs, len(cells) - len(done)) == 1)

        def one(cell: Cell) -> CellResult:
            result = run.one(cell)
            done.append(cell)
            return result

        with ThreadPoolExecutor(jobs) as pool:
            try:
                return list(pool.map(one, cells))
            except BaseException:
                process.interrupt()
                raise

    def one(self, cell: Cell) -> CellResult:
        process.check_interrupt()
        plan = None
        try:
            plan = (Known(self.resolver.project) if self.verify_only else self.resolver).plan(cell)
            if not cell.trial:
                cards.note_meaning(self.shop.store, cell.id, plan.fingerprint)
            result = self._verified(plan)
            self.ledger.note_setback(cell, None)
        except KmatrixError as error:
            result = self._stopped(cell, plan, error)
        except OSError as error:  # a full or read-only disk, above all
            result = self._stopped(cell, plan, MachineError(str(error)))
        if not cell.trial and (moved := self.resolver.moved_tag(cell.source_name, cell.source)):
            result.notes.append(moved)
        self.resolver.watcher.done(cell.id, result.verdict.status)
        return result

    def _verified(self, plan: Plan) -> CellResult:
        shop, cell, fingerprint = self.shop, plan.cell, plan.fingerprint
        with shop.store.lock("cell", fingerprint):
            engines = self.resolver.engines(cell)
            activity = Activity(cell.id, self.resolver.watcher)
            if adopted := self._adopt(plan, activity):
                return adopted
            image, built, rebuilt = self._image(plan)
            rungs = ladder(shop, Subject.of(cell, fingerprint), image, engines, activity)
            self.ledger.note_built(fingerprint, built)
            cards.note_labels(shop.store, built.config, image.labels)
            overlap = self.is_alone() and shop.threads > 1
            verdict = rungs.climb(again=self.verify_only, upto=self.upto, overlap=overlap)
            self._move_alias(cell, image, verdict)
            built = replace(built, tags=sorted(shop.daemon.require(image.id).tags))
            self.ledger.note_built(fingerprint, built)
        result = status.with_image(shop.store, plan, built, verdict)
        result.rebuilt = rebuilt
        return result

    def _adopt(self, plan: Plan, activity: Activity) -> CellResult | None:
        """The first image published under a fingerprint stands in for every other.

        If its records leave nothing to run, that is the result. Otherwise it is pulled.
        """
        shop, shelf, cell, fingerprint = self.shop, self.resolver.shelf, plan.cell, plan.fingerprint
        if not shelf or not (published := shelf.image(fingerprint)):
            return None
        if tags.image(fingerprint) not in shelf.tags:  # published since this run began
            shelf.look()
        reuse.take_records(shelf, fingerprint, published, shop.store)
        card = published.describe(cards.planned(self.resolver, cell))
        cards.note_published(shop.store, replace(card, repository=shelf.repo.name))
        if (own := find_image(shop, plan)) and shop.config_digest(own) == published.id:
            return None
        card = card.with_records(self.ledger.records(published.id))
        usable = gpus.detect() if shop.daemon.data_folder else []
        if self.verify_only or self.pulls or reuse.unanswered(card, usable):
            tag = cell.tag(fingerprint)
            reuse.pull(shelf, shop, activity, published, tag, "pulling the published image")
            return None
        name = shelf.repo.at(str(card.tag) if card.tag in shelf.tags else tags.image(fingerprint))
        built = Built(published.id, [name], *self._kept_wheel(plan))
        if self.needs_wheels:
            built = replace(built, wheel=self._in_store(self._builder(plan).wheel()))
        self.ledger.note_built(fingerprint, built)
        result = status.with_image(shop.store, plan, built, card.verdict)
        result.notes.append("it is published with current records; --pull would fetch it")
        return result

    def _kept_wheel(self, plan: Plan) -> tuple[str | None, list[str]]:
        known = self.ledger.built(plan.fingerprint)
        return (known.wheel, known.notes) if known else (None, [])

    def _builder(self, plan: Plan) -> CellBuilder:
        if shelf := self.resolver.shelf:
            reuse.take_wheel(shelf, plan.wheel_key, self.shop.store)
        bases = self.resolver.bases(plan.cell, plan.root)
        return CellBuilder(plan, bases, self.resolver.project.fetcher)

    def _in_store(self, path: Path) -> str:
        return path.relative_to(self.shop.store.root).as_posix()

    def _image(self, plan: Plan) -> tuple[Image, Built, bool]:
        shop, tag = self.shop, plan.cell.tag(plan.fingerprint)
        image = find_image(shop, plan)
        wheel, notes = self._kept_wheel(plan)
        rebuilt = image is None
        if rebuilt:
            self.ledger.forget_built(plan.fingerprint)
        if rebuilt and self.verify_only:
            raise NotLocked(f"there is no image {tag}")
        if rebuilt or (self.needs_wheels and not (wheel and shop.store.path(wheel).exists())):
            builder = self._builder(plan)
            # The source comes first: it is quick to get, and a base is not.
            if not shop.store.path("wheels", plan.wheel_key).is_dir() or not self.resolver.shelf:
                notes = list(builder.tree.notes) if builder.tree else []
            wheel = self._in_store(path := builder.wheel())
            if rebuilt:
                builder.image(Wheel.read(path), tag)
        image = image or shop.daemon.require(tag)
        shop.claim(tag)
        shop.daemon.tag(image, tag)
        return (
            image,
            Built(shop.config_digest(image), sorted({*image.tags, tag}), wheel, notes),
            rebuilt,
        )

    def _move_alias(self, cell: Cell, image: Image, verdict: Verdict) -> None:
        """`kmatrix:CELL` is only ever on an image that passed, built as the matrix declares."""
        daemon, alias = self.shop.daemon, cell.tag()
        if cell.trial:
            return
        if verdict.verified:
            earlier = daemon.image(alias)
            self.shop.claim(alias)
            daemon.tag(image, alias)
            if earlier and earlier.id != image.id:
                self.ledger.forget_tag(earlier.labels.get(FINGERPRINT, ""), alias)
        elif verdict.status == "failed" and alias in image.tags:
            daemon.untag(alias)

    def _stopped(self, cell: Cell, plan: Plan | None, error: KmatrixError) -> CellResult:
        store, fingerprint = self.shop.store, plan.fingerprint if plan else None
        if isinstance(error, NotLocked):
            setback = Setback("unbuilt", "`kmatrix build` has not made its image", fingerprint)
        elif isinstance(error, BuildError):
            log = error.log.relative_to(store.root).as_posix() if error.log else None
            setback = Setback("failed", str(error), fingerprint, log, error.shell)
            self.ledger.note_setback(cell, setback)
        elif isinstance(error, UnreachableError):
            setback = Setback("skipped", str(error), fingerprint)
            self.ledger.note_setback(cell, setback)
        else:  # bad input, or the machine's fault: no verdict on the cell, so nothing is stored
            setback = Setback("unbuilt", str(error), fingerprint)
        result = status.stopped(store, cell, setback, fingerprint)
        result.exit_status = 0 if isinstance(error, UnreachableError) else error.exit_status
        return result


def deliver_wheels(results: Sequence[CellResult], folder: Path) -> None:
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
