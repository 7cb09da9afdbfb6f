"""A command line's SOURCE, which may be a name from the matrix."""

from pathlib import Path

from kmatrix.errors import InputError, suggest
from kmatrix.matrix.source import Source
from kmatrix.sources import Fetcher, Tree
from kmatrix.store import Store


def open_named(
    text: str, store: Store, *, matrix: Path | None, packages_only: bool = False
) -> Tree:
    """A name is an engine, a cell, LIBRARY/PIN or a pin. The lock is read, never written."""
    fetcher = Fetcher(store, packages_only)
    try:
        source = Source.parse(text)
    except InputError:
        if not (matrix and matrix.exists()):
            raise
    else:
        return fetcher.open(source)

    from kmatrix.matrix.lock import LockKey
    from kmatrix.project.project import Project

    project = Project.open(matrix, store, packages_only=packages_only)
    engines, cells = project.matrix.engines, project.matrix.cells
    pins = [(cell.id, library) for cell in cells for library in cell.libraries]
    named = {
        p.source_name: p.source for cell, p in pins if text in (cell, p.source_name, p.pin_name)
    }
    named = {f"engines/{text}": engines[text]} if text in engines else named
    if len(named) != 1:
        problem = "names several pins" if named else "is no file, folder, release or name"
        hint = suggest(text, {*engines, *(named or (p.source_name for _, p in pins))})
        raise InputError(f"{text!r} {problem} in {matrix}", hint=hint)
    ((name, source),) = named.items()
    locked = None if source.is_local_file else project.lock.get(LockKey.source(name, source))
    return fetcher.open(source, locked)
