"""Take a snapshot of files on this machine, so that a key and a build see the same bytes.

A snapshot holds each file's hash, and its files can only be had by a copy that checks those hashes.
So a file that is edited in the meantime can stop a run, but never gets under another's key.
"""

import hashlib
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from kmatrix.errors import InputError, MachineError
from kmatrix.sources import folder
from kmatrix.store import Store, digest

_PLAIN, _EXECUTABLE = 0o644, 0o755
_CHUNK = 1024**2


class LocalFile(NamedTuple):
    """Where a file is read, and what it was when the snapshot was taken."""

    path: str  # not a Path, since making one takes longer than hashing a small file
    sha256: str
    mode: int


@dataclass(frozen=True)
class LocalSnapshot:
    """Some files, symbolic links and empty folders, each by its relative path."""

    files: Mapping[str, LocalFile] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)  # the text of each
    empty_folders: tuple[str, ...] = ()

    @classmethod
    def take(cls, paths: Mapping[str, str], *, keep_modes: bool = False) -> "LocalSnapshot":
        """Hash what is at each path. A link stays a link, and a folder counts as an empty one.

        As in git, a file is either executable or not. With `keep_modes`, so is any other mode kept
        that a umask does not explain.
        """
        files, links, folders = {}, {}, []
        with _reading():
            for name, path in paths.items():
                mode = os.lstat(path).st_mode
                if stat.S_ISLNK(mode):
                    links[name] = str(Path(path).readlink())
                elif stat.S_ISDIR(mode):
                    folders.append(name)
                else:
                    files[name] = LocalFile(path, _hash(path), _mode_of(mode, keep=keep_modes))
        return cls(files, links, tuple(folders))

    @cached_property
    def key(self) -> str:
        """Return a hash of all that `copy_to` writes. Fingerprints depend on its form."""
        flags: dict[int, bool | int] = {_PLAIN: False, _EXECUTABLE: True}
        states = {
            name: (file.sha256, flags.get(file.mode, file.mode))
            for name, file in self.files.items()
        }
        states |= {name: (f"-> {text}", False) for name, text in self.links.items()}
        return digest(states | dict.fromkeys(self.empty_folders, ("a folder", False)))

    def copy_to(self, target: Path, shared: Path | None = None) -> None:
        """Write the snapshot into a folder. Raise MachineError if a file has changed since.

        `shared` is a folder of earlier copies, from which equal files are taken as hard links.
        """
        parents = {name.rpartition("/")[0] for name in (*self.files, *self.links)}
        for name in {"", *parents, *self.empty_folders}:
            (target / name).mkdir(parents=True, exist_ok=True)
        for name, file in self.files.items():
            if not (shared and _link_shared(shared, file, f"{target}/{name}")):
                _copy(file, target / name)
        for name, text in self.links.items():
            (target / name).symlink_to(text)

    def keep(self, store: Store) -> Path:
        """Copy the snapshot into the store unless it is there already, and return its folder.

        Snapshots share their equal files, so an edit costs only the room of the files it changed.
        """
        if stored := store.find("snapshots", self.key):
            return stored
        shared = store.folder("files")
        stored = store.ensure("snapshots", self.key, lambda staged: self.copy_to(staged, shared))
        # Only now, when the copies are safely on the disk, may later snapshots rely on them.
        for name, file in self.files.items():
            _link(f"{stored}/{name}", _shared_path(shared, file))
        return stored

    def kept(self, store: Store) -> "LocalSnapshot":
        """Return the same snapshot read from the store, so that the user may go on editing."""
        stored = self.keep(store)
        files = {name: file._replace(path=f"{stored}/{name}") for name, file in self.files.items()}
        return replace(self, files=files)


def is_kept(store: Store, key: str) -> bool:
    """Return whether the store has a snapshot. One whose files were edited there is removed."""
    stored = store.find("snapshots", key)
    if not stored:
        return False
    paths = {name: f"{stored}/{name}" for name in folder.walk(stored)}
    for parent, folders, names in os.walk(stored):
        if not folders and not names and parent != str(stored):
            paths[os.path.relpath(parent, stored)] = parent
    if LocalSnapshot.take(paths).key == key:
        return True
    store.discard("snapshots", key)
    return False


def changed_meanwhile(path: str | Path) -> MachineError:
    """Return the error for a local input that is no longer what its key was computed from."""
    return MachineError(f"{path} changed while kmatrix was using it", hint="run this again")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}") from error


def _mode_of(mode: int, *, keep: bool) -> int:
    usual = _EXECUTABLE if mode & stat.S_IXUSR else _PLAIN
    is_usual = stat.S_IMODE(mode) & ~stat.S_IWGRP == usual
    return stat.S_IMODE(mode) if keep and not is_usual else usual


def _hash(path: str) -> str:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return hashlib.file_digest(file, "sha256").hexdigest()


def _copy(file: LocalFile, target: Path) -> None:
    """Copy a file, and compare the hash of the very bytes that were written."""
    copied = hashlib.sha256()
    try:
        source = open(file.path, "rb")  # noqa: PTH123, SIM115
    except OSError as error:
        raise changed_meanwhile(file.path) from error
    with source, target.open("wb") as copy:
        while chunk := source.read(_CHUNK):
            copied.update(chunk)
            copy.write(chunk)
    if copied.hexdigest() != file.sha256:
        raise changed_meanwhile(file.path)
    target.chmod(file.mode)


def _shared_path(shared: Path, file: LocalFile) -> str:
    return f"{shared}/{file.sha256}.{file.mode:o}"


def _link_shared(shared: Path, file: LocalFile, target: str) -> bool:
    """Link an earlier copy of a file, if there is one and nobody has edited it."""
    path = _shared_path(shared, file)
    with suppress(OSError):
        if _hash(path) == file.sha256 and stat.S_IMODE(os.lstat(path).st_mode) == file.mode:
            return _link(path, target)
        Path(path).unlink()
    return False


def _link(source: str, target: str) -> bool:
    """Make a hard link, and return whether that was possible."""
    with suppress(OSError):
        os.link(source, target)
        return True
    return False
