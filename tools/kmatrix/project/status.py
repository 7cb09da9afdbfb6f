"""A cell's status from the store alone, and the result that every command reports."""

import shlex
from pathlib import Path

from kmatrix.errors import KmatrixError
from kmatrix.images.resolved import ResolvedCell
from kmatrix.matrix.cells import Cell
from kmatrix.project.project import NotLocked, OfflineResolver
from kmatrix.records import CellResult, Status, Verdict
from kmatrix.store import Store
from kmatrix.verify.requests import answers, questions, verdict
from kmatrix.verify.result_store import Built, ResultStore, Setback


def current(known: OfflineResolver, cell: Cell) -> CellResult:
    store = known.project.store
    result_store, plan = ResultStore(store), None
    try:
        plan = known.plan(cell)
        if built := result_store.built(plan.fingerprint):
            found = answers(result_store, built.config, questions(cell, known.engines(cell)))
            return with_image(store, plan, built, verdict(cell, found))
    except NotLocked:
        pass
    except KmatrixError as error:
        return without_image(cell, "unbuilt", str(error))
    fingerprint = plan.fingerprint if plan else None
    setback = result_store.setback(cell, fingerprint) or Setback("unbuilt", "", fingerprint)
    return stopped(store, cell, setback, fingerprint)


def without_image(cell: Cell, status: Status, reason: str) -> CellResult:
    nothing = Verdict.without_image(status, reason, cell.base.archs)
    return CellResult(cell.id, cell.base.platform, cell.base.toolchain, nothing)


def stopped(store: Store, cell: Cell, setback: Setback, fingerprint: str | None) -> CellResult:
    result = without_image(cell, setback.status, setback.reason)
    result.fingerprint, result.shell = fingerprint, setback.shell
    result.log = _kept(store, setback.log)
    return result


def with_image(store: Store, plan: ResolvedCell, built: Built, judged: Verdict) -> CellResult:
    cell, fingerprint = plan.cell, plan.fingerprint
    result = CellResult(cell.id, cell.base.platform, cell.base.toolchain, judged, fingerprint)
    result.tags = [tag for tag in (cell.tag(), cell.tag(fingerprint)) if tag in built.tags]
    result.tags = result.tags or [tag for tag in built.tags if "/" in tag]  # only published
    result.notes = list(built.notes)
    result.bootstrapped = plan.root.kind == "bootstrapped"
    result.wheel = _kept(store, built.wheel)
    if failed := next((check for check in judged.checks if check.status == "failed"), None):
        result.log = _kept(store, failed.log)
        variables = [library.recipe.spec.arch_variable for library in cell.libraries]
        arch = next(
            (case.arch for case in failed.cases if case.status == "failed" and case.arch), None
        )
        command = ["docker", "run", "--rm", "-it", "--network=none"]
        command += [f"--env={name}={arch or cell.base.archs[0]}" for name in variables if name]
        result.shell = shlex.join([*command, "--entrypoint=bash", *result.tags[-1:]])
    return result


def _kept(store: Store, name: str | None) -> Path | None:
    return store.path(name) if name and store.path(name).exists() else None
