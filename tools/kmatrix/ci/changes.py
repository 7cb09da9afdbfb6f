"""Find the cells whose inputs have changed since a git revision, with no network or Docker."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from kmatrix.errors import InputError
from kmatrix.host.process import Finished
from kmatrix.matrix.cells import Cell
from kmatrix.matrix.lock import lock_keys
from kmatrix.project.project import OfflineResolver, Project
from kmatrix.resources import DOCKER, PACKAGE
from kmatrix.sources.folder import files as folder_files
from kmatrix.sources.git import git_in

# These decide how every cell is built and checked. They can only show up in a diff where the
# matrix is in kmatrix's own repository.
_SHARED_INPUTS = (
    DOCKER / "Dockerfile",
    DOCKER / "steps",
    DOCKER / "probe",
    PACKAGE / "images",
    PACKAGE / "verify",
    PACKAGE / "matrix/keys.py",
    PACKAGE / "records/checks.py",
)
# `git_in` ignores a repository above its folder, but the matrix may be in a subfolder of one.
_SEARCH_UPWARDS = {"GIT_CEILING_DIRECTORIES": None}


def since(project: Project, cells: Sequence[Cell], revision: str) -> list[Cell]:
    """Return the cells that have changed since the checkout branched off from `revision`.

    Uncommitted changes and untracked files count too.
    """
    folder = project.matrix.folder
    checkout = Path(_git(folder, "rev-parse", "--show-toplevel").text).resolve()
    start = _branch_point(checkout, revision)
    # The matrix and its lock are compared cell by cell, and not as files.
    files = _changed_files(checkout, start)
    files -= {folder / project.matrix.path.name, folder / project.lock_path.name}
    changed_paths = {path for file in files for path in (file, *file.parents)}
    declared_before = _declarations_at(project, start)
    resolver = OfflineResolver(project)

    @cache
    def is_touched(path: Path) -> bool:
        return any(each in changed_paths for each in _with_link_targets(path, checkout))

    def has_changed(cell: Cell) -> bool:
        return (
            declared_before.get(cell.id) != _declaration(project, cell)
            or any(map(is_touched, _input_paths(project, cell)))
            or any(map(has_changed, resolver.cells_below(cell)))
        )

    return list(filter(has_changed, cells))


def _with_link_targets(path: Path, checkout: Path) -> set[Path]:
    """Return an input, and each place in the checkout that a link in it leads to."""
    found = {path, Path(os.path.realpath(path))}
    pending = list(found)
    while pending:
        current = pending.pop()
        if current.is_dir() and current.is_relative_to(checkout):
            paths = (current / name for name in folder_files(current))
            targets = {Path(os.path.realpath(each)) for each in paths if each.is_symlink()}
            pending += targets - found
            found |= targets
    return found


def _git(folder: Path, *arguments: str) -> Finished:
    """Run a git command that fails only outside a checkout."""
    done = git_in(folder, *arguments, env=_SEARCH_UPWARDS)
    if not done.ok:
        cause = done.stderr.removeprefix("fatal: ")
        hint = "the matrix must be in a git checkout"
        raise InputError(f"--changed-since: {folder}: {cause}", hint=hint)
    return done


def _branch_point(checkout: Path, revision: str) -> str:
    """Return the merge base of `revision` and HEAD or, if a shallow clone lacks it, `revision`."""
    commit = git_in(checkout, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    if not commit.ok:
        hint = "give a branch, a tag or a SHA; a shallow clone may have to fetch it first"
        raise InputError(f"--changed-since: {checkout} has no commit {revision!r}", hint=hint)
    return git_in(checkout, "merge-base", commit.text, "HEAD").text or commit.text


def _changed_files(checkout: Path, commit: str) -> set[Path]:
    """Return the files of the working tree that differ from a commit, or are untracked."""
    edited = _git(checkout, "diff", "--name-only", "--no-renames", "-z", commit, "--")
    untracked = _git(checkout, "ls-files", "--others", "--exclude-standard", "-z")
    names = (edited.stdout + untracked.stdout).split(b"\0")
    return {checkout / os.fsdecode(name) for name in names if name}


def _declarations_at(project: Project, commit: str) -> dict[str, object]:
    """Return each cell's declaration at a commit, or nothing if that has no readable matrix."""
    folder = project.matrix.folder
    with project.store.scratch() as scratch:
        # A matrix needs its recipes. The current ones will do: their changes are found as files.
        (scratch / "docker").symlink_to(folder / "docker")
        for name in (project.matrix.path.name, project.lock_path.name):
            shown = git_in(folder, "show", f"{commit}:./{name}", env=_SEARCH_UPWARDS)
            if shown.ok:
                (scratch / name).write_bytes(shown.stdout)
        try:
            earlier = Project.open(scratch / project.matrix.path.name, project.store)
        except InputError:
            return {}
        return {cell.id: _declaration(earlier, cell) for cell in earlier.matrix.cells}


def _declaration(project: Project, cell: Cell) -> object:
    """Return the parts of the matrix and the lock that can change a cell's status.

    The engines that the cell does not serve are left out, because they cannot fail it.
    """
    engines = project.matrix.file.engines
    unserved = {f"engines/{name}" for name in engines if not cell.serves(name)}
    keys = [key for key in lock_keys(project.matrix, cell) if key.name not in unserved]
    # `git` and `serves` show in the sources and engines below, and the others change no cell.
    not_compared = {"bases", "follow", "serves", "git"}
    return {
        "pins": [library.pin.model_dump(exclude=not_compared) for library in cell.libraries],
        "sources": [library.source.spec for library in cell.libraries],
        "base": cell.base,
        "engines": {name: engine for name, engine in engines.items() if cell.serves(name)},
        "lock": [project.lock.get(key) for key in keys],
    }


def _input_paths(project: Project, cell: Cell) -> Iterator[Path]:
    """Yield the files and folders that a cell's image and checks depend on."""
    matrix = project.matrix
    yield from _SHARED_INPUTS
    for library in cell.libraries:
        yield library.recipe.folder
        # The user's own recipe may have been deleted, which brings back the one that we ship.
        yield matrix.folder / "docker/libraries" / library.recipe.name
        if library.pin.warm and library.pin.warm.cache:
            yield matrix.folder / library.pin.warm.cache
    served = [source for name, source in matrix.engines.items() if cell.serves(name)]
    if served:
        yield PACKAGE / "contract"
    for source in [*(library.source for library in cell.libraries), *served]:
        yield from (patch.path for patch in source.patches)
        if source.is_local_file:
            yield Path(source.address)
    if stage := cell.base.dockerfile:
        dockerfile = matrix.folder / stage.path
        yield dockerfile
        yield dockerfile.with_name(f"{dockerfile.name}.dockerignore")
        yield matrix.folder / stage.context if stage.context else dockerfile.parent
