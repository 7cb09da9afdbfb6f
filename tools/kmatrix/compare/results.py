"""`compare`: verify two sides, and put what differs on one page."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kmatrix import contract
from kmatrix.build.resolver import Resolver
from kmatrix.build.run import BuildRun
from kmatrix.errors import BuildError, InputError, KmatrixError, MachineError, UnreachableError
from kmatrix.host.log import Activity, ProgressReporter
from kmatrix.images.lookup import find_image
from kmatrix.images.probe import Container
from kmatrix.matrix.cells import Cell
from kmatrix.matrix.library import Shape
from kmatrix.probe_client.protocol import Environment
from kmatrix.records import Case, CellResult
from kmatrix.records.comparison import ApiChange, Comparison, Result, is_about, recorded_speed
from kmatrix.records.documents import as_json
from kmatrix.store import Store
from kmatrix.verify.benchmark import benchmark_interleaved
from kmatrix.verify.target import CheckTarget


@dataclass(frozen=True)
class Side:
    result: Result
    runnable: tuple[Environment, CheckTarget] | None = None

    @classmethod
    def of(
        cls, result: CellResult, runnable: tuple[Environment, CheckTarget] | None, name: str
    ) -> "Side":
        return cls(as_json([result])["cells"][0] | {"id": name}, runnable)

    @classmethod
    def read(cls, path: Path, library: str | None) -> "Side":
        hint = "save one with `kmatrix verify --json`"
        try:
            cells = json.loads(path.read_bytes())["cells"]
            results = [c for c in cells if not library or is_about(c, library)]
            for each in results:  # as far as a comparison reads it
                Comparison(each, each, recorded_speed(each, each)).to_json()
        except (ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
            raise InputError(f"{path} is not a result: {error!r}", hint=hint) from error
        if len(results) != 1:
            raise InputError(f"{path} holds {len(results)} results, not one", hint=hint)
        return cls({**results[0], "id": os.fspath(path)})

    @classmethod
    def built(cls, resolver: Resolver, cell: Cell, only: tuple[Shape, ...] = ()) -> "Side":
        result = BuildRun(resolver, pulls=True).build_cell(cell)
        if result.exit_status > 1:
            error = InputError if result.exit_status == 2 else MachineError
            raise error(f"{cell.id}: {result.verdict.reason}")
        image = result.fingerprint and find_image(resolver.stages, resolver.plan(cell))
        subject = replace(CheckTarget.of(cell, result.fingerprint), only=only)
        runnable = (Container(resolver.stages, image), subject) if image else None
        return cls.of(result, runnable, cell.id)


def compare_cells(
    resolver: Resolver, old: Cell, new: Cell, only: tuple[Shape, ...] = ()
) -> Comparison:
    sides = [Side.built(resolver, cell, only) for cell in (old, new)]
    found = compare(*sides, store=resolver.project.store, watcher=resolver.watcher)
    notes = list(found.notes)
    silent = list(_silent_changes(resolver, old, new, notes))
    return replace(found, silent=silent, notes=notes)


def compare(old: Side, new: Side, *, store: Store, watcher: ProgressReporter) -> Comparison:
    speed = recorded_speed(old.result, new.result)
    activity = Activity("compare", watcher)
    try:
        if not (old.runnable and new.runnable):
            raise UnreachableError("only an image or a Python can be run again")
        gpu, speed = benchmark_interleaved([old.runnable, new.runnable], store, activity)
        note = f"both were timed in turns on one {gpu.name}"
    except (UnreachableError, BuildError) as error:
        note = f"no change of speed can be called: {error.message}"
    watcher.done(activity.name)
    return Comparison(old.result, new.result, speed, notes=[note])


def _silent_changes(
    resolver: Resolver, old: Cell, new: Cell, notes: list[str]
) -> Iterator[ApiChange]:
    """What the ladder, which reads one library, cannot see."""
    (old_library,), (new_library,) = old.libraries, new.libraries  # a comparison is of one library
    project, module = resolver.project, new_library.recipe.spec.module
    for engine in resolver.engines(new) if old_library.recipe.spec.module == module else ():
        try:
            before, after = (
                project.fetcher.tree(
                    c.source, resolver.source(c.source_name, c.source, trial=c.trial)
                )
                for c in (old_library, new_library)
            )
            tree = engine.fetch()
            findings: Sequence[contract.Finding] = contract.compare(
                contract.Folder(tree.path, tree.key),
                after.path,
                library_name=module,
                since=before.path,
                store=project.store,
            ).findings
        except KmatrixError as error:
            notes.append(f"{engine.name} was not read against both sources: {error.message}")
            continue
        for each in filter(contract.is_silent, findings):
            case = Case(each.symbol, "failed")
            excused = any(e.covers("contract", case) for e in CheckTarget.of(new).excuses)
            message = f"{engine.name}, {each.file}:{each.line}: {each.message}"
            decides = engine.served and each.fails and not excused
            yield ApiChange(each.symbol, each.kind, message, decides=decides)
