"""Files on disk that are whole or absent, also after a crash or beside another run."""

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

_MADE = ".kmatrix"
_HELD = ".kmatrix-held"  # beside a scratch folder, and locked for as long as its owner lives
_FEW_FILES = 200


def digest(value: Any) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_atomic(path: Path, text: str | bytes) -> None:
    """Replace a file in one step, keeping its mode and any link that points to it."""
    content = text.encode() if isinstance(text, str) else text
    # A device, a pipe, or whatever file /dev/stdout leads to, must not be replaced.
    if path.exists() and (not path.is_file() or str(path.parent) in ("/dev", "/dev/fd")):
        with writing(path), path.open("ab") as stream:
            stream.write(content)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        with writing(path), temporary.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _try_lock(file: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _wait_for_lock(file: int, kind: int = fcntl.LOCK_EX) -> None:
    """By polling: nothing can wake a thread that is inside flock()."""
    pause = 0.001
    while not _try_lock(file, kind):
        interrupted.wait(pause := min(pause * 2, 0.05))
        check_interrupt()


@contextmanager
def _opened(path: str | Path, flags: int = os.O_RDWR | os.O_CREAT) -> Iterator[int]:
    file = os.open(path, flags, 0o666)
    try:
        yield file
    finally:
        os.close(file)


def _sync(folder: Path) -> None:
    """Without this, a power cut can keep a folder's new name and lose what its files held."""
    paths = []
    for parent, _, names in os.walk(folder):
        paths += [Path(parent), *(Path(parent, name) for name in names)]
        if len(paths) > _FEW_FILES:  # one call for the whole disk is then quicker
            import ctypes

            with _opened(folder, os.O_RDONLY) as file:
                if ctypes.CDLL(None, use_errno=True).syncfs(file) == 0:
                    return
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    for path in paths:
        if not path.is_symlink():
            with _opened(path, os.O_RDONLY) as file:
                os.fsync(file)


def remove_folder(folder: Path) -> None:
    """As far as it can be, also where a build has left folders read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        for parent, folders, _ in os.walk(folder):
            for path in (Path(parent, name) for name in (".", *folders)):
                with suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def _drop_scratch(held: Path) -> None:
    remove_folder(held.with_suffix(""))
    if not held.with_suffix("").exists():
        held.unlink(missing_ok=True)


@dataclass(frozen=True)
class Store:
    """The cache that every matrix and every run of one user shares."""

    root: Path

    @classmethod
    def default(cls) -> "Store":
        if chosen := os.environ.get("KMATRIX_CACHE"):
            return cls(Path(os.path.expanduser(chosen)).resolve())
        import platformdirs

        return cls(platformdirs.user_cache_path("kmatrix"))

    def path(self, *parts: str) -> Path:
        return self.root.joinpath(*parts)

    def folder(self, *parts: str) -> Path:
        """A folder of the store, made if it is missing."""
        path = self.path(*parts)
        if not self.path(parts[0]).exists():
            self.path(_MADE).mkdir(parents=True, exist_ok=True)
            self.path(_MADE, parts[0]).touch()
        path.mkdir(parents=True, exist_ok=True)
        return path

    def made(self) -> list[str]:
        """The folders that we created. The root may be one where the user keeps things too."""
        return sorted(path.name for path in self.path(_MADE).glob("*"))

    def read_json(self, *parts: str) -> Any:
        """The stored value; None if it is absent or damaged, so that it is made again."""
        try:
            return json.loads(self.path(*parts).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def write_json(self, *parts: str, value: Any) -> None:
        text = json.dumps(value, indent=1, sort_keys=True) + "\n"
        write_atomic(self.folder(*parts[:-1]) / parts[-1], text)

    def _lock_path(self, *name: str) -> Path:
        return self.folder("locks") / digest(name)[:24]

    @cached_property
    def _joined(self) -> None:
        """Keep `clean` out while this object lives, and remove what killed runs have left."""
        for held in self.path("tmp").glob(f"*{_HELD}"):  # first, since the disk may be full of it
            with suppress(OSError), _opened(held, os.O_RDWR) as file:
                if _try_lock(file):
                    _drop_scratch(held)
        with suppress(OSError):  # a read-only store still gives what it has
            file = os.open(self._lock_path("store"), os.O_RDWR | os.O_CREAT, 0o666)
            weakref.finalize(self, os.close, file)
            _wait_for_lock(file, fcntl.LOCK_SH)

    def _join(self) -> None:
        return self._joined

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Refuse if a run has joined the store, and make new ones wait."""
        try:
            path = self._lock_path("store")
            path.touch()
        except OSError:  # too full for even this, so no run has joined, and `clean` is needed
            path = self.root
        with _opened(path, os.O_RDONLY if path.is_dir() else os.O_RDWR) as file:
            if not _try_lock(file):
                message = f"another kmatrix is using the store {self.root}"
                raise MachineError(message, hint="run this again when it has ended")
            yield

    @contextmanager
    def lock(self, *name: str) -> Iterator[None]:
        """Exclude other threads and processes. The system frees it if the holder dies."""
        self._join()
        with _opened(self._lock_path(*name)) as file:
            _wait_for_lock(file)
            yield

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder on the store's file system, removed afterwards or by the next run."""
        self._join()
        while True:
            folder = self.folder("tmp") / f"tmp{os.urandom(6).hex()}"
            with _opened(held := folder.with_suffix(_HELD)) as file:
                if not (_try_lock(file) and held.exists()):
                    continue  # another run swept it in the moment before it was locked
                try:
                    folder.mkdir(0o700)
                    with writing(folder):
                        yield folder
                finally:
                    _drop_scratch(held)
                return

    def ensure(self, kind: str, key: str, fill: Callable[[Path], None]) -> Path:
        """The folder `kind/key`. If absent, `fill` writes it elsewhere and it is moved in."""
        self._join()
        final = self.path(kind, key)
        if final.is_dir():
            return final
        with self.lock(kind, key):
            if not final.is_dir():
                with self.scratch() as scratch:
                    staged = scratch / "staged"
                    staged.mkdir()
                    fill(staged)
                    _sync(staged)
                    self.folder(kind)
                    staged.rename(final)
        return final
