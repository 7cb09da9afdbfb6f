"""The on-disk cache. Its entries are whole or absent, even after a crash or beside another run."""

import ctypes
import fcntl
import hashlib
import json
import os
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from kmatrix.errors import MachineError, check_interrupt, interrupted, writing
from kmatrix.files import replacing

# The folders whose entries reach other machines through the repository. See `Store.shared`.
SHARED_FOLDERS = ("carried", "inventories", "kernels")

_MARKERS = ".kmatrix"  # holds an empty file for each top-level folder that we created
_SCRATCH_LOCK = ".kmatrix-held"  # suffix of a file that a scratch folder's owner keeps locked
_SIZES = "sizes"  # holds the number and the size of the files in each folder that `ensure` made
_MAX_FSYNCS = 200  # above this many files, one call that flushes the whole disk is quicker


def digest(value: Any) -> str:
    """Return the SHA-256 of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_atomic(path: Path, text: str | bytes, *, keep_identity: bool = True) -> None:
    """Replace a file, keeping its owner, mode and links. `files.replacing` says how."""
    content = text.encode() if isinstance(text, str) else text
    # A device, a pipe, or whatever file /dev/stdout leads to, must not be replaced.
    if path.exists() and (not path.is_file() or str(path.parent) in ("/dev", "/dev/fd")):
        with writing(path), path.open("ab") as stream:
            stream.write(content)
        return
    with replacing(path, keep_identity=keep_identity) as file:
        file.write(content)


def try_lock(file: int, kind: int = fcntl.LOCK_EX) -> bool:
    """Take a file lock if it is free, and return whether it was."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def wait_for_lock(file: int, kind: int = fcntl.LOCK_EX) -> None:
    """Take a file lock by polling, because Ctrl-C cannot wake a thread that is inside flock()."""
    pause = 0.001
    while not try_lock(file, kind):
        pause = min(pause * 2, 0.05)
        interrupted.wait(pause)
        check_interrupt()


@contextmanager
def _opened(path: str | Path, flags: int = os.O_RDWR | os.O_CREAT) -> Iterator[int]:
    """Open a file descriptor for the length of the block."""
    file = os.open(path, flags, 0o666)
    try:
        yield file
    finally:
        os.close(file)


def _sync(folder: Path) -> None:
    """Flush a folder's files to disk.

    Without this, a power cut can keep a folder's new name and lose the contents of its files.
    """
    paths = []
    for parent, _, names in os.walk(folder):
        paths += [Path(parent), *(Path(parent, name) for name in names)]
        if len(paths) > _MAX_FSYNCS:
            with _opened(folder, os.O_RDONLY) as file:
                if ctypes.CDLL(None, use_errno=True).syncfs(file) == 0:
                    return
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    for path in paths:
        if not path.is_symlink():
            with _opened(path, os.O_RDONLY) as file:
                os.fsync(file)


def _measure(folder: Path | str) -> tuple[int, int]:
    """Return the number of files below a folder and their size, less what Python caches there."""
    count = size = 0
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                count, size = count + 1, size + entry.stat(follow_symlinks=False).st_size
            elif entry.name != "__pycache__":
                inner_count, inner_size = _measure(entry.path)
                count, size = count + inner_count, size + inner_size
    return count, size


def remove_folder(folder: Path) -> None:
    """Remove as much of a folder as possible, even where a build left parts of it read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        for parent, folders, _ in os.walk(folder):
            for path in (Path(parent, name) for name in (".", *folders)):
                with suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def _drop_scratch(lock_file: Path) -> None:
    """Remove a scratch folder. Its lock file stays if that fails, so that a later run retries."""
    remove_folder(lock_file.with_suffix(""))
    if not lock_file.with_suffix("").exists():
        lock_file.unlink(missing_ok=True)


@dataclass(frozen=True)
class Store:
    """The cache that every matrix and every run of one user shares."""

    root: Path

    @classmethod
    def default(cls) -> "Store":
        """Return the store at KMATRIX_CACHE, or else in the user's cache folder."""
        chosen = os.environ.get("KMATRIX_CACHE")
        if chosen:
            return cls(Path(os.path.expanduser(chosen)).resolve())
        # Imported here because the one-file zip lacks it. That always sets KMATRIX_CACHE.
        import platformdirs

        return cls(platformdirs.user_cache_path("kmatrix"))

    def path(self, *parts: str) -> Path:
        """Return a path in the store, and create nothing."""
        return self.root.joinpath(*parts)

    def shared(self, folder: str, *parts: str) -> Path:
        """Return the path of a cache entry that other machines may use too, and create nothing.

        A cell's view of the store fetches the folder's published entries first, and notes this
        one for `publish`. So whoever reads or writes such an entry must get its path from here.
        """
        assert folder in SHARED_FOLDERS
        return self.path(folder, *parts)

    def folder(self, *parts: str) -> Path:
        """Return a folder in the store, and create it if it is missing."""
        path = self.path(*parts)
        if not self.path(parts[0]).exists():
            self.path(_MARKERS).mkdir(parents=True, exist_ok=True)
            self.path(_MARKERS, parts[0]).touch()
        path.mkdir(parents=True, exist_ok=True)
        return path

    def made(self) -> list[str]:
        """Return the names of the top-level folders that kmatrix created.

        The root may be a folder where the user keeps other things, which `clean` must leave.
        """
        return sorted(path.name for path in self.path(_MARKERS).glob("*"))

    def read_json(self, *parts: str) -> Any:
        """Return a stored value, or None if it is absent or damaged and has to be made again."""
        try:
            return json.loads(self.path(*parts).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def write_json(self, *parts: str, value: Any) -> None:
        """Store a JSON value atomically."""
        text = json.dumps(value, indent=1, sort_keys=True) + "\n"
        write_atomic(self.folder(*parts[:-1]) / parts[-1], text, keep_identity=False)

    def _lock_path(self, *name: str) -> Path:
        """Return a named lock's file. The name is hashed, since it may be a path or a URL."""
        return self.folder("locks") / digest(name)[:24]

    @cached_property
    def _joined(self) -> None:
        """Remove what killed runs left behind, and keep `clean` out while this object lives.

        This is a cached property so that it runs once for each object.
        """
        # Clean up first, because the leftovers may have filled the disk.
        for lock_file in self.path("tmp").glob(f"*{_SCRATCH_LOCK}"):
            with suppress(OSError), _opened(lock_file, os.O_RDWR) as file:
                if try_lock(file):
                    _drop_scratch(lock_file)
        with suppress(OSError):  # a read-only store cannot be locked, but can still be read
            file = os.open(self._lock_path("store"), os.O_RDWR | os.O_CREAT, 0o666)
            weakref.finalize(self, os.close, file)
            wait_for_lock(file, fcntl.LOCK_SH)

    def _join(self) -> None:
        """Start to use the store, unless this object has done so already."""
        return self._joined

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Hold the whole store: raise if another run is using it, and make new runs wait."""
        try:
            path = self._lock_path("store")
            path.touch()
        except OSError:  # the disk is too full for a lock file, so no run can be holding one
            path = self.root
        with _opened(path, os.O_RDONLY if path.is_dir() else os.O_RDWR) as file:
            if not try_lock(file):
                message = f"another kmatrix is using the store {self.root}"
                raise MachineError(message, hint="run this again when it has ended")
            yield

    @contextmanager
    def lock(self, *name: str) -> Iterator[None]:
        """Hold a named lock against other threads and processes. It is freed if its holder dies."""
        self._join()
        with _opened(self._lock_path(*name)) as file:
            wait_for_lock(file)
            yield

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield an empty folder on the store's file system.

        It is removed after the block or, if this process is killed, by the next run.
        """
        self._join()
        while True:
            folder = self.folder("tmp") / f"tmp{os.urandom(6).hex()}"
            lock_file = folder.with_suffix(_SCRATCH_LOCK)
            with _opened(lock_file) as file:
                if not (try_lock(file) and lock_file.exists()):
                    continue  # another run swept it in the moment before it was locked
                try:
                    folder.mkdir(0o700)
                    with writing(folder):
                        yield folder
                finally:
                    _drop_scratch(lock_file)
                return

    def find(self, kind: str, key: str, *, grows: bool = False) -> Path | None:
        """Return a folder that `ensure` made, or None if it is absent or has lost files since.

        Cache cleaners and CI caches remove single files, and leave their folders. That cannot be
        told of a folder that `grows` after it was made.
        """
        self._join()
        folder = self.path(kind, key)
        if not folder.is_dir():
            return None
        if grows:
            return folder
        noted, (count, size) = self.read_json(_SIZES, kind, key), _measure(folder)
        # Earlier releases noted nothing, and a wheel's folder with no wheel is the usual damage.
        is_whole = [count, size] == noted if noted else count > 0
        return folder if is_whole else None

    def discard(self, kind: str, key: str) -> None:
        """Remove a folder that `ensure` made, in one step."""
        with self.lock(kind, key), self.scratch() as scratch, suppress(FileNotFoundError):
            self.path(kind, key).rename(scratch / "damaged")

    def ensure(
        self, kind: str, key: str, fill: Callable[[Path], None], *, grows: bool = False
    ) -> Path:
        """Return the folder `kind/key`, and call `fill` to create it unless `find` finds it.

        `fill` writes into a scratch folder, which is moved into place only when it is complete.
        """
        final = self.path(kind, key)
        if self.find(kind, key, grows=grows):
            return final
        with self.lock(kind, key):
            if not self.find(kind, key, grows=grows):
                with self.scratch() as scratch:
                    staged = scratch / "staged"
                    staged.mkdir()
                    fill(staged)
                    _sync(staged)
                    if final.exists():
                        final.rename(scratch / "damaged")
                    self.write_json(_SIZES, kind, key, value=_measure(staged))
                    self.folder(kind)
                    staged.rename(final)
        return final
