"""List and copy the files of a folder that is used as a source."""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from kmatrix.errors import InputError
from kmatrix.host.process import Finished
from kmatrix.sources.git import git_in

NEVER_CONTENT = {".git", ".kmatrix-bake", "__pycache__", ".nox", ".venv"}


def walk(folder: Path, skip: Iterable[str] = ()) -> Iterator[str]:
    """Yield the relative path of every file and link under `folder`, except names in `skip`."""
    for parent, folders, names in os.walk(folder, onerror=_unreadable):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        folders[:] = [name for name in folders if name not in skip]
        prefix = f"{Path(parent).relative_to(folder).as_posix()}/".removeprefix("./")
        yield from (prefix + name for name in names + links if name not in skip)


def _unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename}: cannot be read: {error.strerror}") from error


def files(folder: Path) -> list[str]:
    """Return the sorted relative paths of the files that count as the folder's content.

    In a git checkout these are the files that git does not ignore, including those of submodules.
    """
    names = set(_unignored(folder) if _is_in_git(folder) else walk(folder, NEVER_CONTENT))
    wanted = (name for name in names if "__pycache__" not in name.split("/"))
    return sorted(name for name in wanted if _is_content(folder / name))


def _ls_files(folder: Path, *flags: str) -> Finished:
    """Run `git ls-files`, and let git find a repository above the folder too."""
    return git_in(folder, "ls-files", "-z", *flags, env={"GIT_CEILING_DIRECTORIES": None})


def _is_in_git(folder: Path) -> bool:
    """Return whether the folder is a checkout, or has tracked files in a checkout above it."""
    is_below = any((parent / ".git").exists() for parent in folder.parents)
    return (folder / ".git").exists() or (is_below and bool(_ls_files(folder).stdout))


def _unignored(folder: Path) -> Iterator[str]:
    """Yield the files that git tracks or does not ignore, also in nested checkouts."""
    listed = _ls_files(folder, "--cached", "--others", "--exclude-standard")
    if not listed.ok or "could not open directory" in listed.stderr:  # that is only a warning
        raise InputError(f"{folder}: git cannot list this checkout: {listed.stderr}")
    names = {os.fsdecode(row).rstrip("/") for row in listed.stdout.split(b"\0") if row}
    for name in names:
        path = folder / name
        if path.is_dir() and not path.is_symlink():  # git lists a submodule as one entry
            children = _unignored(path) if (path / ".git").exists() else walk(path)
            yield from (f"{name}/{child}" for child in children)
        else:
            yield name


def _is_content(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def copy(folder: Path, names: Iterable[str], target: Path, *, link: bool = True) -> None:
    """Copy the named files; with `link`, as hard links where the file system allows."""
    target.mkdir(parents=True, exist_ok=True)
    made = {""}
    for name in names:
        # These are strings because building a Path takes longer than making the link.
        source, path = f"{folder}/{name}", f"{target}/{name}"
        parent = name.rpartition("/")[0]
        if parent not in made:
            (target / parent).mkdir(parents=True, exist_ok=True)
            made.add(parent)
        if link:
            try:
                os.link(source, path, follow_symlinks=False)
                continue
            except OSError:
                link = False  # what stopped this link would stop the others too
        shutil.copy2(source, path, follow_symlinks=False)
