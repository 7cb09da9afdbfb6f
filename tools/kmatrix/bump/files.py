"""Write a pin's new version into the matrix and its lock: into both, or into neither."""

from collections.abc import Sequence

from kmatrix.bisect.ranges import Version
from kmatrix.errors import InputError
from kmatrix.matrix.cells import Cell, Matrix, PinnedLibrary
from kmatrix.matrix.edit import set_key
from kmatrix.matrix.lock import Lock, LockKey, lock_keys
from kmatrix.matrix.source import Source
from kmatrix.project.project import Project
from kmatrix.store import write_atomic


def edited(project: Project, library: PinnedLibrary, new: Source) -> bytes:
    """The matrix as it is now, with the new source. Refuses where that would change more."""
    path, old = project.matrix.path, library.source
    content, place = path.read_bytes(), ("libraries", library.recipe.name, "pins", library.pin_name)
    if new.location != old.location:
        content = set_key(content, path, place, new.kind, new.location)
    if (new.commit, new.ref) != (old.commit, old.ref):
        key, was = ("commit" if each.commit else "ref" for each in (new, old))
        content = set_key(content, path, place, key, new.commit or new.ref, instead_of=was)
    return content


def move(project: Project, library: PinnedLibrary, cells: Sequence[Cell], new: Version) -> None:
    """Into the files as they are now, since the checks may have taken hours."""
    path = project.matrix.path
    with project.store.lock("lock", str(project.lock_path.resolve())):
        matrix, before = Matrix.read(path), path.read_bytes()
        if _declared(matrix, library) != _declared(project.matrix, library):
            message = (
                f"{path}: {library.source_name} or its bases changed while it was being checked"
            )
            raise InputError(message, hint="nothing was written; run the same command again")
        after, lock = edited(project, library, new.source), Lock.read(project.lock_path)
        _fill(lock, project, matrix, library, cells, new)
        # The matrix goes first. Should we be killed in between, its entry in the lock is void.
        try:
            if after != before:
                write_atomic(path, after)
            write_atomic(project.lock_path, lock.text())
        except BaseException:
            if path.read_bytes() != before:
                write_atomic(path, before)
            raise


def _declared(matrix: Matrix, library: PinnedLibrary) -> list[object]:
    ours = (each for each in matrix.cells if each.contains(library.source_name))
    return [
        (cell.id, each.pin, each.source.spec, cell.base) for cell in ours for each in cell.libraries
    ]


def _fill(
    lock: Lock,
    project: Project,
    matrix: Matrix,
    library: PinnedLibrary,
    cells: Sequence[Cell],
    new: Version,
) -> None:
    own = LockKey.source(library.source_name, library.source)
    for lock_key in (lock_key for cell in matrix.cells for lock_key in lock_keys(matrix, cell)):
        # Another pin with the same spec may have been living on this one's entry.
        if lock_key.spec == own.spec and (entry := lock.get(lock_key)):
            lock.put(lock_key, entry)
    for lock_key in (lock_key for cell in cells for lock_key in lock_keys(project.matrix, cell)):
        # What the trial builds resolved, so that `build` finds the very images that were checked.
        if not lock.get(lock_key) and (entry := project.lock.get(lock_key)):
            lock.put(lock_key, entry)
    lock.put(LockKey.source(own.name, new.source), new.entry)
