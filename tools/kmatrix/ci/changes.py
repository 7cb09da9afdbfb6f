"""The cells whose inputs differ from those at an earlier revision. Needs no network or daemon."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kmatrix.errors import InputError
from kmatrix.host.process import Finished
from kmatrix.matrix.cells import Cell
from kmatrix.matrix.lock import lock_keys
from kmatrix.matrix.source import Source
from kmatrix.project.project import Project
from kmatrix.resources import DOCKER
from kmatrix.sources.git import git_in

_PACKAGE = Path(__file__).resolve().parents[2]
# In our own repository, these decide how every cell is built and checked.
_OURS = (
    *(DOCKER / name for name in ("Dockerfile", "steps", "probe")),
    *(_PACKAGE / name for name in ("images", "verify", "matrix/keys.py")),
)


def since(project: Project, cells: Sequence[Cell], revision: str) -> list[Cell]:
    """Counted from where the checkout left `revision`, with what is not yet committed."""
    folder = project.matrix.folder
    top = Path(_git(folder, "rev-parse", "--show-toplevel").text).resolve()
    known = _commit(top, revision)
    start = git_in(top, "merge-base", known, "HEAD").text or known
    listed = _git(top, "diff", "--name-only", "--no-renames", "-z", start, "--").stdout
    listed += _git(top, "ls-files", "--others", "--exclude-standard", "-z").stdout
    files = {top / os.fsdecode(name) for name in listed.split(b"\0") if name}
    files -= {folder / project.matrix.path.name, folder / project.lock_path.name}
    touched = {path for file in files for path in (file, *file.parents)}
    before = _declared_at(project, start)
    return [
        cell
        for cell in cells
        if before.get(cell.id) != _declared(project, cell)
        or any(path.resolve() in touched for path in _files(project, cell))
    ]


def _git(folder: Path, *arguments: str) -> Finished:
    done = git_in(folder, *arguments, env={"GIT_CEILING_DIRECTORIES": None})
    if not done.ok:
        cause = done.stderr.removeprefix("fatal: ")
        hint = "the matrix must be in a git checkout"
        raise InputError(f"--changed-since: {folder}: {cause}", hint=hint)
    return done


def _commit(top: Path, revision: str) -> str:
    done = git_in(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    if not done.ok:
        hint = "give a branch, a tag or a SHA; a shallow clone may have to fetch it first"
        raise InputError(f"--changed-since: {top} has no commit {revision!r}", hint=hint)
    return done.text


def _declared_at(project: Project, commit: str) -> dict[str, Any]:
    """Nothing, if there was no matrix then or none that we can read."""
    folder = project.matrix.folder
    with project.store.scratch() as scratch:
        (scratch / "docker").symlink_to(folder / "docker")
        for name in (project.matrix.path.name, project.lock_path.name):
            shown = git_in(
                folder, "show", f"{commit}:./{name}", env={"GIT_CEILING_DIRECTORIES": None}
            )
            if shown.ok:
                (scratch / name).write_bytes(shown.stdout)
        try:
            earlier = Project.open(scratch / project.matrix.path.name, project.store)
        except InputError:
            return {}
        return {cell.id: _declared(earlier, cell) for cell in earlier.matrix.cells}


def _declared(project: Project, cell: Cell) -> Any:
    """An engine that the cell does not serve cannot fail it."""
    engines = project.matrix.file.engines
    idle = {f"engines/{name}" for name in engines if not cell.serves(name)}
    return (
        [
            library.pin.model_dump(exclude={"bases", "follow", "serves", "git"})
            for library in cell.libraries
        ],
        [library.source.spec for library in cell.libraries],
        cell.base,
        {name: engine for name, engine in engines.items() if cell.serves(name)},
        [
            project.lock.get(lock_key)
            for lock_key in lock_keys(project.matrix, cell)
            if lock_key.name not in idle
        ],
    )


def _files(project: Project, cell: Cell) -> Iterator[Path]:
    matrix = project.matrix
    yield from _OURS
    for library in cell.libraries:
        yield from (library.recipe.folder, matrix.folder / "docker/libraries" / library.recipe.name)
        if library.pin.warm and library.pin.warm.cache:
            yield matrix.folder / library.pin.warm.cache
    sources: list[Source] = [each for name, each in matrix.engines.items() if cell.serves(name)]
    if sources:
        yield _PACKAGE / "contract"
    for source in (*(library.source for library in cell.libraries), *sources):
        yield from source.patches
        if source.is_local_file:
            yield Path(source.address)
    if stage := cell.base.dockerfile:
        yield (path := matrix.folder / stage.path)
        yield matrix.folder / stage.context if stage.context else path.parent
