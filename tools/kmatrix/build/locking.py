"""`kmatrix lock`: fill in the lock, update it, or say what it lacks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from kmatrix.build.resolver import Resolver, lock_file_held
from kmatrix.errors import KmatrixError, UnreachableError
from kmatrix.images import origin
from kmatrix.matrix.cells import Cell, Matrix, libraries_of
from kmatrix.matrix.lock import LockKey, lock_keys
from kmatrix.matrix.source import Source, is_remote
from kmatrix.project.project import Project
from kmatrix.sources import source_key
from kmatrix.store import write_atomic


@dataclass
class LockReport:
    """What `lock` did or found, as lines for the user."""

    changed: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    moved: list[str] = field(default_factory=list)  # git tags that left their locked commit
    skipped: list[str] = field(default_factory=list)  # what could not be reached
    errors: list[KmatrixError] = field(default_factory=list)
    stuck: bool = False  # something could not be reached, and no cell's source is locked


def fill(resolver: Resolver, cells: Sequence[Cell]) -> LockReport:
    """Resolve what the cells need into the lock, and drop the entries that no cell uses.

    One entry's failure is reported and does not stop the others.
    """
    project = resolver.project
    report = LockReport()
    for name, source in _sources(project.matrix, cells).items():
        with _reporting_errors(report):
            entry = resolver.source(name, source)
            source_key(source, entry)  # this reads the patches, so a missing one is reported
    for cell in cells:
        # Resolving packages may build a base, so a cell that is fully locked is left alone.
        if resolver.mode == "update" or _missing_keys(project, cell):
            with _reporting_errors(report):
                _resolve_root_and_packages(resolver, cell)
    for cell in cells:
        resolver.progress.done(cell.id)
    _drop_unused_entries(project)
    report.stuck = bool(report.skipped) and not _any_source_is_known(project, cells)
    report.changed = [str(key) for key in resolver.written]
    report.moved = _moved_tags(resolver, cells)
    return report


def check(resolver: Resolver, cells: Sequence[Cell]) -> LockReport:
    """Report missing entries and moved tags, and write nothing.

    An entry that `lock` could not add from here does not count as missing.
    """
    project = resolver.project
    missing = dict.fromkeys(
        str(key)
        for cell in cells
        for key in _missing_keys(project, cell)
        if _can_be_locked(resolver, cell, key)
    )
    return LockReport(missing=list(missing), moved=_moved_tags(resolver, cells))


@contextmanager
def _reporting_errors(report: LockReport) -> Iterator[None]:
    """Add the block's error to the report, once, since cells that share a base fail alike."""
    try:
        yield
    except UnreachableError as error:
        if error.message not in report.skipped:
            report.skipped.append(error.message)
    except KmatrixError as error:
        if error not in report.errors:
            report.errors.append(error)


def _sources(matrix: Matrix, cells: Sequence[Cell]) -> dict[str, Source]:
    """Return the sources of the cells' libraries and of all engines, by name in the lock."""
    libraries = {library.source_name: library.source for library in libraries_of(cells)}
    engines = {f"engines/{name}": source for name, source in matrix.engines.items()}
    return libraries | engines


def _missing_keys(project: Project, cell: Cell) -> list[LockKey]:
    return [key for key in lock_keys(project.matrix, cell) if not project.lock.get(key)]


def _resolve_root_and_packages(resolver: Resolver, cell: Cell) -> None:
    root = resolver.root(cell)
    base_packages = resolver.base_packages(cell, root)
    for library in cell.libraries:
        if library.pin.pip:
            resolver.pin_packages(cell, library, root, base_packages)


def _drop_unused_entries(project: Project) -> None:
    matrix = project.matrix
    with lock_file_held(project) as lock:
        before = lock.text()
        lock.keep([key for cell in matrix.cells for key in lock_keys(matrix, cell)])
        if lock.text() != before or not project.lock_path.exists():
            write_atomic(project.lock_path, lock.text())


def _any_source_is_known(project: Project, cells: Sequence[Cell]) -> bool:
    """Return whether any of the cells' libraries is locked, or is local and needs no entry."""
    return any(
        library.source.is_local_file
        or project.lock.get(LockKey.source(library.source_name, library.source))
        for library in libraries_of(cells)
    )


def _moved_tags(resolver: Resolver, cells: Sequence[Cell]) -> list[str]:
    sources = _sources(resolver.project.matrix, cells)
    warnings = [resolver.moved_tag(name, source) for name, source in sources.items()]
    return [warning for warning in warnings if warning]


def _can_be_locked(resolver: Resolver, cell: Cell, key: LockKey) -> bool:
    """Return whether running `lock` here, with the same options, would add this entry."""
    project = resolver.project
    if key.section == "sources":
        return not (project.packages_only and is_remote(key.spec.get("git", "")))
    root = origin.recall(project.store, cell.base, resolver.locked_digest(cell))
    has_local_root = root is not None and root.kind != "registry"
    can_pull = not project.packages_only
    if key.section == "images":
        return can_pull and not has_local_root  # only a registry's image has a digest to lock
    # pip packages are resolved inside the base, so its root has to come from somewhere.
    can_bootstrap = bool(origin.debian_suite(cell.base.image or ""))
    return has_local_root or can_pull or can_bootstrap
