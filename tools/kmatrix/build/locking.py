"""`kmatrix lock`: fill in the lock, renew it, or say what it lacks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from kmatrix.build.resolver import Resolver
from kmatrix.errors import KmatrixError, UnreachableError
from kmatrix.images import origin
from kmatrix.matrix.cells import Cell, libraries_of
from kmatrix.matrix.lock import Lock, LockKey, lock_keys
from kmatrix.matrix.source import Source, is_remote
from kmatrix.sources import source_key
from kmatrix.store import write_atomic


@dataclass
class LockReport:
    changed: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    moved: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    errors: list[KmatrixError] = field(default_factory=list)
    stuck: bool = False  # things were out of reach, and no cell's source is known


def _sources(resolver: Resolver, cells: Sequence[Cell]) -> dict[str, Source]:
    engines = resolver.project.matrix.engines
    return {library.source_name: library.source for library in libraries_of(cells)} | {
        f"engines/{n}": s for n, s in engines.items()
    }


def _moved(resolver: Resolver, cells: Sequence[Cell]) -> list[str]:
    found = (resolver.moved_tag(*item) for item in _sources(resolver, cells).items())
    return list(filter(None, found))


def fill(resolver: Resolver, cells: Sequence[Cell]) -> LockReport:
    report, lock = LockReport(), resolver.project.lock
    for work in _work(resolver, cells):
        try:
            work()
        except UnreachableError as error:
            if error.message not in report.skipped:
                report.skipped.append(error.message)
        except KmatrixError as error:
            if error not in report.errors:
                report.errors.append(error)
    for cell in cells:
        resolver.watcher.done(cell.id)
    _drop_stale(resolver)
    known = (
        library.source.is_local_file
        or lock.get(LockKey.source(library.source_name, library.source))
        for library in libraries_of(cells)
    )
    report.stuck = bool(report.skipped) and not any(known)
    report.changed = list(map(str, resolver.written))
    report.moved = _moved(resolver, cells)
    return report


def _work(resolver: Resolver, cells: Sequence[Cell]) -> Iterator[Callable[[], object]]:
    def base(cell: Cell) -> None:
        root = resolver.root(cell)
        packages = resolver.base_packages(cell, root)
        for library in cell.libraries:
            if library.pin.pip:
                resolver.pin_packages(cell, library, root, packages)

    def source(name: str, declared: Source) -> None:
        source_key(declared, resolver.source(name, declared))  # which reads its patches too

    yield from (partial(source, *item) for item in _sources(resolver, cells).items())
    for cell in cells:
        if resolver.mode == "update" or any(_lacking(resolver, cell)):
            yield partial(base, cell)


def _drop_stale(resolver: Resolver) -> None:
    project = resolver.project
    matrix, path = project.matrix, project.lock_path
    with project.store.lock("lock", str(path.resolve())):
        lock = Lock.read(path)
        before = lock.text()
        lock.keep([lock_key for cell in matrix.cells for lock_key in lock_keys(matrix, cell)])
        if lock.text() != before or not path.exists():
            write_atomic(path, lock.text())


def _lacking(resolver: Resolver, cell: Cell) -> Iterator[LockKey]:
    return (s for s in lock_keys(resolver.project.matrix, cell) if not resolver.project.lock.get(s))


def check(resolver: Resolver, cells: Sequence[Cell]) -> LockReport:
    """Writes nothing. What cannot be locked from here is not asked for."""
    project = resolver.project

    def is_lockable(lock_key: LockKey, cell: Cell) -> bool:
        if lock_key.section == "sources":
            return not (project.packages_only and is_remote(lock_key.spec.get("git", "")))
        root = origin.recall(project.store, cell.base, resolver.locked_digest(cell))
        is_here = bool(root and root.kind != "registry")
        if lock_key.section == "images":
            return not (is_here or project.packages_only)
        return (
            is_here or not project.packages_only or bool(origin.debian_suite(cell.base.image or ""))
        )

    missing = [str(s) for cell in cells for s in _lacking(resolver, cell) if is_lockable(s, cell)]
    return LockReport(missing=list(dict.fromkeys(missing)), moved=_moved(resolver, cells))
