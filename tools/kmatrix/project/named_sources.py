"""Open a SOURCE from the command line, which may be a name from the matrix."""

from dataclasses import replace
from pathlib import Path

from kmatrix.errors import InputError, suggest
from kmatrix.matrix.source import Source
from kmatrix.sources import Fetcher, Tree
from kmatrix.store import Store


def open_named(
    text: str, store: Store, *, matrix: Path | None, packages_only: bool = False
) -> Tree:
    """Return the tree of a source, or of what a name in the matrix stands for."""
    fetcher = Fetcher(store, packages_only)
    try:
        source = Source.parse(text)
    except InputError:
        if not (matrix and matrix.exists()):
            raise
        return _open_from_matrix(text, matrix, fetcher, store)
    return fetcher.open(replace(source, is_engine=True))


def _open_from_matrix(text: str, path: Path, fetcher: Fetcher, store: Store) -> Tree:
    """Open an engine, a cell, LIBRARY/PIN or a pin, at the version in the lock if it has one."""
    # Late: these load pydantic, which would slow `check` for those who use no matrix.
    from kmatrix.matrix.lock import LockKey
    from kmatrix.project.project import Project

    project = Project.open(path, store)
    engines = project.matrix.engines
    pins = [(cell.id, library) for cell in project.matrix.cells for library in cell.libraries]
    if text in engines:
        matches = {f"engines/{text}": engines[text]}
    else:
        matches = {
            pin.source_name: pin.source
            for cell_id, pin in pins
            if text in (cell_id, pin.source_name, pin.pin_name)
        }
    if len(matches) != 1:
        problem = "names several pins" if matches else "is no file, folder, release or name"
        pin_names = list(matches) or [pin.source_name for _, pin in pins]
        hint = f"{suggest(text, {*engines, *pin_names})} (a release is written NAME==VERSION)"
        raise InputError(f"{text!r} {problem} in {path}", hint=hint)

    ((name, source),) = matches.items()
    locked = None if source.is_local_file else project.lock.get(LockKey.source(name, source))
    return fetcher.open(source, locked)
