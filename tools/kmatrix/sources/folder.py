"""A folder as a source: which files count, their hash, and a cheap copy."""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from kmatrix.errors import InputError
from kmatrix.host.process import Finished
from kmatrix.sources.git import git_in
from kmatrix.store import digest, file_digest

_NOISE = {".git", ".kmatrix-bake", "__pycache__", ".nox", ".venv"}


def walk(folder: Path, skip: Iterable[str] = ()) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        folders[:] = [name for name in folders if name not in skip]
        prefix = f"{Path(parent).relative_to(folder).as_posix()}/".removeprefix("./")
        yield from (prefix + name for name in names + links if name not in skip)


def files(folder: Path) -> list[str]:
    """In a git checkout, what git does not ignore, submodules too. Elsewhere, every file.

    A matrix's lock is left out: writing it must not change what it locks.
    """
    names = set(_unignored(folder) if _is_in_git(folder) else walk(folder, _NOISE))
    locks = {name.removesuffix(".yaml") + ".lock" for name in names if name.endswith(".yaml")}
    wanted = (name for name in names - locks if "__pycache__" not in name.split("/"))
    return sorted(name for name in wanted if _is_content(folder / name))


def _list(folder: Path, *flags: str) -> Finished:
    return git_in(folder, "ls-files", "-z", *flags, env={"GIT_CEILING_DIRECTORIES": None})


def _is_in_git(folder: Path) -> bool:
    is_below = any((parent / ".git").exists() for parent in folder.parents)
    return (folder / ".git").exists() or (is_below and bool(_list(folder).stdout))


def _unignored(folder: Path) -> Iterator[str]:
    listed = _list(folder, "--cached", "--others", "--exclude-standard")
    if not listed.ok:
        raise InputError(f"{folder}: git cannot list this checkout: {listed.stderr}")
    for name in {os.fsdecode(each).rstrip("/") for each in listed.stdout.split(b"\0") if each}:
        if (folder / name).is_dir() and not (folder / name).is_symlink():
            inner = _unignored if (folder / name / ".git").exists() else walk
            yield from (f"{name}/{each}" for each in inner(folder / name))
        else:
            yield name


def _is_content(path: Path) -> bool:
    return path.is_symlink() or path.is_file()


def content_hash(folder: Path, names: Iterable[str]) -> str:
    def state(path: Path) -> tuple[str, bool]:
        if path.is_symlink():
            return f"-> {path.readlink()}", False
        return file_digest(path), bool(path.stat().st_mode & 0o100)

    try:
        return digest({name: state(folder / name) for name in names})
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}") from error


def copy(folder: Path, names: Iterable[str], target: Path, *, link: bool = True) -> None:
    """Copy the named files; with `link`, as hard links where the file system allows."""
    target.mkdir(parents=True, exist_ok=True)
    made = {""}
    for name in names:
        source, path = f"{folder}/{name}", f"{target}/{name}"  # a Path costs more than a link
        if (parent := name.rpartition("/")[0]) not in made:
            (target / parent).mkdir(parents=True, exist_ok=True)
            made.add(parent)
        if link:
            try:
                os.link(source, path, follow_symlinks=False)
                continue
            except OSError:
                link = False
        shutil.copy2(source, path, follow_symlinks=False)
