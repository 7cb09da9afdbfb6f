"""Build cells in parallel, verify each, and tag the images that pass."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from kmatrix.build import reuse, warm_cell
from kmatrix.build.resolver import Resolver
from kmatrix.catalog import tags
from kmatrix.catalog.published import PublishedRepository
from kmatrix.daemon import Image
from kmatrix.errors import (
    BuildError,
    InputError,
    KmatrixError,
    MachineError,
    UnreachableError,
    check_interrupt,
)
from kmatrix.host import gpus, process
from kmatrix.host.log import Activity
from kmatrix.images.labels import FINGERPRINT, overrides_in
from kmatrix.images.lookup import find_image
from kmatrix.images.resolved import ResolvedCell
from kmatrix.matrix.cells import Cell
from kmatrix.once import Once
from kmatrix.project import status, summaries
from kmatrix.project.project import NotLocked, OfflineResolver
from kmatrix.records import CellResult, NoImageReason, Verdict
from kmatrix.records.summary import CellSummary
from kmatrix.verify.images import runner_for
from kmatrix.verify.result_store import Built, ResultStore
from kmatrix.verify.target import NOTHING_ASKED, CheckTarget, Simulation


class _BaseChanged(NotLocked):
    """The cell has an image, but of a local base image that has since been replaced."""


class BuildRun:
    """Gets each cell an image, by the cheapest way there is, and runs the checks that are due.

    Args:
        verify_only: Build nothing, and run every check again.
        needs_wheels: Have each cell's wheel in the store, even if its image exists already.
        pull: Have the image in the daemon, even if it is published with current records.
        upto: Run only this check and those that it needs.
        for_warm_cells: The cells are stacks without their models, so a pass earns them no tag.
        simulation: The device and the model to check with, in place of the matrix's.

    Attributes:
        stack_wheels: With `needs_wheels`, the wheels of each stack's libraries, by cell.
    """

    def __init__(
        self,
        resolver: Resolver,
        *,
        verify_only: bool = False,
        needs_wheels: bool = False,
        pull: bool = False,
        upto: str | None = None,
        for_warm_cells: bool = False,
        simulation: Simulation = NOTHING_ASKED,
    ) -> None:
        self._resolver = resolver
        self._project = resolver.project
        self._progress = resolver.progress
        self._stages = resolver.stages
        self._daemon = self._stages.daemon
        self._store = self._stages.store
        self._results = ResultStore(self._store)
        self._verify_only = verify_only
        self._needs_wheels = needs_wheels
        self._pull = pull
        self._upto = upto
        self._for_warm_cells = for_warm_cells
        self._simulation = simulation
        self._offline = OfflineResolver(self._project)
        self._once = Once()
        self.stack_wheels: dict[str, list[Path]] = {}
        # `build_all` sets these, to tell when a cell has the cores to itself.
        self._jobs = 0
        self._unfinished: set[str] = set()

    def build_all(self, cells: Sequence[Cell], jobs: int) -> list[CellResult]:
        """Build and verify the cells, up to `jobs` at once, and return their results in order."""
        self._jobs = jobs
        self._unfinished = {cell.id for cell in cells}
        with ThreadPoolExecutor(jobs) as pool:
            try:
                return list(pool.map(self.build_cell, cells))
            except BaseException:
                process.interrupt()  # or leaving the pool would wait for every build to end
                raise

    def build_cell(self, cell: Cell) -> CellResult:
        """Build and verify one cell. An error that stops it is returned in its result."""
        if cell.trial:
            return self._build_cell(cell)
        return self._once(cell.id, partial(self._build_cell, cell))  # others may be built on it

    def _build_cell(self, cell: Cell) -> CellResult:
        check_interrupt()
        fingerprint = None
        try:
            resolved = self._plan_as_built(cell) if self._verify_only else self._plan(cell)
            fingerprint = resolved.fingerprint
            if not cell.trial:
                summaries.record_first_seen(self._store, cell.id, fingerprint)
            # Cells or runs with the same inputs take turns, and the second builds nothing.
            with self._store.lock("cell", fingerprint):
                result = self._with_shared_caches(resolved)
            self._results.note_no_image(cell, None)
        except warm_cell.StackBlocks as error:
            result = self._result_of_block(cell, fingerprint, error)
        except KmatrixError as error:
            result = self._result_of_error(cell, fingerprint, error)
        except OSError as error:  # usually a full or read-only disk
            result = self._result_of_error(cell, fingerprint, MachineError(str(error)))
        result.notes += self._moved_tags(cell)
        is_partial = self._for_warm_cells and result.verdict.verified
        self._progress.done(cell.id, "" if is_partial else result.verdict.status)
        self._unfinished.discard(cell.id)
        return result

    def _plan(self, cell: Cell) -> ResolvedCell:
        """Resolve a cell, after building any other cells that its base starts from."""
        for lower in self._resolver.cells_below(cell):
            self._progress.step(cell.id, f"waiting for {lower.id}")
            is_partial = self._upto or self._for_warm_cells
            run = BuildRun(self._resolver) if is_partial else self  # a base needs every check
            status.require_verified_base(run.build_cell(lower))
        return self._resolver.plan(cell)

    def _plan_as_built(self, cell: Cell) -> ResolvedCell:
        """Resolve a cell without adding to the lock, unless its image is of an earlier base."""
        if self._resolver.notice_rebuilt_root(cell):
            raise _BaseChanged(f"the image that its base {cell.base_name} starts from has changed")
        return self._offline.plan(cell)

    def _is_built_on(self, cell: Cell) -> bool:
        """Return whether another cell's base starts from this one, which must then be pulled."""
        for other in {each.base_name: each for each in self._project.matrix.cells}.values():
            with suppress(InputError):  # that cell's own build reports it
                if any(lower.id == cell.id for lower in self._resolver.cells_below(other)):
                    return True
        return False

    def _with_shared_caches(self, resolved: ResolvedCell) -> CellResult:
        """Build and verify a cell, and note which cache entries that used, for `publish`."""
        caches = self._resolver.caches(resolved.cell)
        try:
            result = self._build_and_verify(resolved)
        finally:  # a later run may finish the cell, and would not ask for these again
            if caches:
                caches.note_use(resolved.fingerprint)
        result.notes += caches.warnings if caches else []
        return result

    def _build_and_verify(self, resolved: ResolvedCell) -> CellResult:
        cell, fingerprint = resolved.cell, resolved.fingerprint
        engines = self._resolver.engines(cell)
        activity = Activity(cell.id, self._progress)
        if cell.warm:
            self._require_sound_stack(cell)
        published_result = self._reuse_published(resolved, activity)
        if published_result:
            return published_result

        existing = find_image(self._stages, resolved)
        image, built = self._provide_image(resolved, existing, activity)
        target = CheckTarget.of(cell, fingerprint).asking(self._simulation)
        runner = runner_for(self._resolver.stages_for(cell), target, image, engines, activity)
        self._results.note_built(fingerprint, built)
        summaries.note_labels(self._store, built.config, image.labels)
        verdict = runner.run(again=self._verify_only, upto=self._upto, overlap=self._has_cores())
        if not self._simulation:  # the tag stands for the cell as the matrix declares it
            self._update_cell_tag(cell, image, verdict)

        built = replace(built, tags=sorted(self._daemon.require(image.id).tags))
        self._results.note_built(fingerprint, built)
        result = status.with_image(self._store, resolved, built, verdict)
        result.rebuilt = existing is None
        if cell.warm and self._simulation:
            result.notes.append(
                "a warm cell is checked with its own model and device, and no other"
            )
        return result

    def _require_sound_stack(self, cell: Cell) -> None:
        """Raise StackBlocks if a warm cell's stack is known to be at fault, and still is."""
        stack = cell.stack_cell
        if stack.id in self._unfinished:  # its verdict must not depend on which of them is first
            self._progress.step(cell.id, f"waiting for {stack.id}")
            self.build_cell(stack)
        resolver = self._resolver if cell.trial else self._offline
        if status.blocking_stack(resolver, cell) and not self._verify_only:
            self._provide_stack(cell)
        blocking = status.blocking_stack(resolver, cell)
        if blocking:
            raise warm_cell.StackBlocks(blocking)

    def _provide_stack(self, cell: Cell) -> None:
        """Get the image below a warm cell, and run those of its checks that serve no model."""
        stack = cell.stack_cell.without_models()
        self._progress.step(cell.id, f"waiting for {stack.id}")
        run = BuildRun(self._resolver, pull=True, for_warm_cells=True)
        result = self._once(("below", stack.id, cell.trial), partial(run.build_cell, stack))
        for error in (InputError, MachineError):  # these say nothing about either cell
            if result.exit_status == error.exit_status:
                raise error(f"its stack {stack.id}: {result.verdict.reason}")
        if not result.verdict.verified:
            raise warm_cell.StackBlocks(result)

    def _has_cores(self) -> bool:
        """Return whether only one cell is running, which leaves cores for its checks to overlap."""
        running = min(self._jobs, len(self._unfinished))
        return running == 1 and self._stages.threads > 1

    def _reuse_published(self, resolved: ResolvedCell, activity: Activity) -> CellResult | None:
        """Return the cell's result if it is published and its image is not needed here.

        If it is needed, it is pulled, and replaces any that this machine built. Two builds of one
        fingerprint differ, and records count only for the image that was published first.
        """
        cell, fingerprint = resolved.cell, resolved.fingerprint
        remote = self._resolver.remote
        published = remote.image(fingerprint) if remote else None
        if not remote or not published:
            return None
        if tags.image(fingerprint) not in remote.tags:  # it was published after this run began
            remote.refresh_tags()
        reuse.fetch_records(remote, fingerprint, published, self._store)
        summary = published.describe(summaries.planned(self._resolver, cell))
        summaries.note_published(self._store, replace(summary, repository=remote.repo.name))
        local = find_image(self._stages, resolved)
        if local and self._stages.config_digest(local) == published.id:
            return None
        summary = summary.with_records(self._results.records(published.id))
        usable_gpus = gpus.detect() if self._daemon.data_folder else []  # none for a remote daemon
        is_needed = self._verify_only or self._pull or self._is_built_on(cell)
        if is_needed or reuse.pending_checks(summary, usable_gpus):
            tag = cell.tag(fingerprint)
            reuse.pull(
                remote, self._stages, activity, published, tag, "pulling the published image"
            )
            return None

        wheel, notes = self._stored_wheel_and_notes(fingerprint)
        if self._needs_wheels:
            wheel = self._note_wheels(resolved, self._resolver.cell_builder(resolved).wheels())
        notes = _with_overrides(cell, notes, published.labels)
        name = _published_name(remote, summary, fingerprint)
        built = Built(config=published.id, tags=[name], wheel=wheel, notes=notes)
        self._results.note_built(fingerprint, built)
        result = status.with_image(self._store, resolved, built, summary.verdict)
        result.notes.append("it is published with current records; --pull would fetch it")
        return result

    def _provide_image(
        self, resolved: ResolvedCell, existing: Image | None, activity: Activity
    ) -> tuple[Image, Built]:
        """Build the cell's image unless it exists, and its wheel if that is needed and gone."""
        tag = resolved.cell.tag(resolved.fingerprint)
        wheel, notes = self._stored_wheel_and_notes(resolved.fingerprint)
        if not existing:
            self._results.forget_built(resolved.fingerprint)
            if self._verify_only:
                raise NotLocked(f"there is no image {tag}")
        lacks_wheel = self._needs_wheels and not (wheel and self._store.path(wheel).exists())
        if resolved.cell.warm:
            if not existing:
                self._provide_stack(resolved.cell)
                stages = self._resolver.stages_for(resolved.cell)
                notes = warm_cell.build_image(stages, resolved, activity)
            if lacks_wheel:
                self._note_wheels(resolved, self._resolver.cell_builder(resolved).wheels())
        elif not existing or lacks_wheel:
            builder = self._resolver.cell_builder(resolved)
            # Fetch the source first, since that is quick and building a base is not. But a wheel
            # that may have come from the repository should not need its source at all.
            stored = (self._store.find("wheels", key) for key in resolved.wheel_keys)
            if not (self._resolver.remote and all(stored)):
                notes = builder.source_notes()
            paths = builder.wheels()
            wheel = self._note_wheels(resolved, paths)
            if not existing:
                builder.image(paths, tag)
        image = existing or self._daemon.require(tag)
        # An existing image may have been built for another cell with the same inputs.
        self._stages.track_tag(tag)
        self._daemon.tag(image, tag)
        config = self._stages.config_digest(image)
        notes = _with_overrides(resolved.cell, notes, image.labels)
        return image, Built(
            config=config, tags=sorted({*image.tags, tag}), wheel=wheel, notes=notes
        )

    def _note_wheels(self, resolved: ResolvedCell, paths: list[Path]) -> str | None:
        """Return the wheel that a stored build names. A stack's has none, as it may have many."""
        if resolved.engine:
            self.stack_wheels[resolved.cell.id] = paths
            return None
        return self._store_path(paths[0])

    def _stored_wheel_and_notes(self, fingerprint: str) -> tuple[str | None, list[str]]:
        """Return what an earlier build of this fingerprint noted, if there was one."""
        built = self._results.built(fingerprint)
        return (built.wheel, built.notes) if built else (None, [])

    def _store_path(self, path: Path) -> str:
        """Return a path relative to the store, which stays valid if the store is moved."""
        return path.relative_to(self._store.root).as_posix()

    def _update_cell_tag(self, cell: Cell, image: Image, verdict: Verdict) -> None:
        """Move `kmatrix:CELL` to an image that passed, or remove it from one that failed."""
        if cell.trial:  # the tag stands for the cell as the matrix declares it
            return
        tag = cell.tag()
        if verdict.verified and not self._for_warm_cells:
            previous = self._daemon.image(tag)
            self._stages.track_tag(tag)
            self._daemon.tag(image, tag)
            if previous and previous.id != image.id:
                self._results.forget_tag(previous.labels.get(FINGERPRINT, ""), tag)
        elif verdict.status == "failed" and tag in image.tags:
            self._daemon.untag(tag)

    def _moved_tags(self, cell: Cell) -> list[str]:
        """Return a warning for each of the cell's pins whose git tag has left the locked commit."""
        warnings = [
            self._resolver.moved_tag(library.source_name, library.source)
            for library in cell.libraries
            if not library.trial
        ]
        return [warning for warning in warnings if warning]

    def _result_of_block(
        self, cell: Cell, fingerprint: str | None, block: warm_cell.StackBlocks
    ) -> CellResult:
        """Return the result of a warm cell that its stack blocks. An image that it has stays."""
        tagged = self._daemon.image(cell.tag())
        is_current = tagged and tagged.labels.get(FINGERPRINT) == fingerprint and not cell.trial
        has_failed = block.stack.verdict.status == "failed"
        if is_current and has_failed:
            self._daemon.untag(cell.tag())
            self._results.forget_tag(str(fingerprint), cell.tag())
        reason = status.blocked_by(self._store, block.stack, fingerprint)
        if block.stack.verdict.status == "skipped" and not block.stack.tags:
            self._results.note_no_image(cell, reason)  # `blocking_stack` finds every other cause
        result = status.without_image(self._store, cell, reason)
        result.exit_status = BuildError.exit_status if has_failed else 0
        return result

    def _result_of_error(
        self, cell: Cell, fingerprint: str | None, error: KmatrixError
    ) -> CellResult:
        """Return the result of a cell that has no image. A failure or a skip is also stored."""
        if isinstance(error, _BaseChanged):
            reason = NoImageReason("unbuilt", f"{error}; `kmatrix build` makes its image anew")
        elif isinstance(error, NotLocked):
            reason = NoImageReason("unbuilt", "`kmatrix build` has not made its image", fingerprint)
        elif isinstance(error, BuildError):
            log = self._store_path(error.log) if error.log else None
            reason = NoImageReason("failed", str(error), fingerprint, log=log, shell=error.shell)
            self._results.note_no_image(cell, reason)
        elif isinstance(error, UnreachableError):
            reason = NoImageReason("skipped", str(error), fingerprint)
            self._results.note_no_image(cell, reason)
        else:  # bad input or a fault of the machine, which says nothing about the cell
            reason = NoImageReason("unbuilt", str(error), fingerprint)
        result = status.without_image(self._store, cell, reason)
        result.exit_status = 0 if isinstance(error, UnreachableError) else error.exit_status
        return result


def _with_overrides(cell: Cell, notes: list[str], labels: Mapping[str, str]) -> list[str]:
    """Return a cell's notes, with the requirements of a stack's engine that it does not meet."""
    return list(dict.fromkeys([*notes, *overrides_in(labels)])) if cell.stack else notes


def _published_name(remote: PublishedRepository, summary: CellSummary, fingerprint: str) -> str:
    """Return the image's full name, under this cell's own tag if it was published for this cell."""
    tag = summary.tag if summary.tag and summary.tag in remote.tags else tags.image(fingerprint)
    return remote.repo.at(tag)
