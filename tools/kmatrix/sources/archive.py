"""Unpack an archive without letting it leave its folder or fill the disk."""

import errno
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from kmatrix.errors import InputError

MAX_BYTES = 32 * 1024**3
MAX_FILES = 1_000_000
MAX_RATIO = 100  # sources pack 5 to 20 times, and a bomb 1000 times or more
ANY_RATIO_BYTES = 1024**3
_MAX_HEADER = 1024**2
_DAMAGED = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError)


@dataclass(frozen=True)
class _Member:
    name: str
    size: int = 0
    executable: bool = False
    content: Callable[[], IO[bytes] | None] | None = None
    symlink: str | None = None
    hardlink: str | None = None


class _Header(tarfile.TarInfo):
    """tarfile takes a damaged or missing header for the end, and reads one of any length."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from error

    def _proc_member(self, tar: tarfile.TarFile) -> Any:  # tarfile's hook for subclasses
        if self.size < 0 or (self.size > _MAX_HEADER and not self.isfile()):
            raise tarfile.ReadError(f"a header of {self.size} bytes")
        return super()._proc_member(tar)  # type: ignore[misc]


def unpack(archive: Path, target: Path) -> None:
    """Fill `target`, which must not exist. An sdist's single top folder is dropped."""
    staged = target.with_name(target.name + ".unpacking")
    staged.mkdir()
    try:
        _extract(archive, staged.resolve())
    except _DAMAGED as error:
        raise InputError(f"{archive}: not a whole tar or zip archive: {error}") from error
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise InputError(f"{archive}: two of its members claim one path") from error
    except (OSError, RuntimeError, ValueError) as error:
        # gzip and bz2 give no number; zipfile meets a password; a name is too long.
        if getattr(error, "errno", None) not in (None, errno.ENAMETOOLONG, errno.EMLINK):
            raise
        raise InputError(f"{archive}: cannot be unpacked: {str(error)[:200]}") from error
    top = list(staged.iterdir())
    wrapped = len(top) == 1 and top[0].is_dir() and not top[0].is_symlink()
    if wrapped and not (top[0] / "__init__.py").exists():
        top[0].rename(target)
        staged.rmdir()
    else:
        staged.rename(target)
    if link := min(escaping_links(target), default=None):
        raise InputError(f"{archive}: the link {link!r} leaves the archive's folder")


def check_size(archive: Path, packed: int, size: int, files: int) -> None:
    if size > MAX_BYTES or files > MAX_FILES:
        limits = f"{MAX_BYTES // 1024**3} GiB or {MAX_FILES} files"
        raise InputError(f"{archive}: unpacks to more than {limits}")
    if size > max(ANY_RATIO_BYTES, MAX_RATIO * packed):
        message = f"{archive}: unpacks to more than {MAX_RATIO} times its size"
        raise InputError(message, hint="if you trust it, unpack it and name the folder")


def _members(archive: Path) -> Iterator[_Member]:
    with archive.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            listed = zipped.infolist()
            size = sum(each.file_size for each in listed)
            check_size(archive, archive.stat().st_size, size, len(listed))
            for entry in (each for each in listed if not each.is_dir()):
                mode = entry.external_attr >> 16
                if stat.S_ISLNK(mode) and entry.file_size < 4096:
                    yield _Member(entry.filename, symlink=os.fsdecode(zipped.read(entry)))
                else:
                    content = partial(zipped.open, entry)
                    yield _Member(entry.filename, entry.file_size, bool(mode & 0o100), content)
        return
    with tarfile.open(archive, tarinfo=_Header) as tar:
        for info in tar:
            if info.issym():
                yield _Member(info.name, symlink=info.linkname)
            elif info.islnk():
                yield _Member(info.name, hardlink=info.linkname)
            elif info.isfile():
                extract = partial(tar.extractfile, info)
                yield _Member(info.name, info.size, bool(info.mode & 0o100), extract)
            else:
                yield _Member("")  # nothing to write, but it counts
        assert tar.fileobj
        tar.fileobj.read(16 * _MAX_HEADER)  # a checksum comes after the padding


def _extract(archive: Path, root: Path) -> None:
    def inside(name: str) -> Path:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts:
            raise InputError(f"{archive}: the member {name!r} leaves the archive's folder")
        return root / path

    links: dict[Path, str] = {}
    packed, total = archive.stat().st_size, 0
    for count, member in enumerate(_members(archive), 1):
        total += member.size + len(member.name) + tarfile.BLOCKSIZE
        check_size(archive, packed, total, count)
        path = inside(member.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.symlink is not None:
            links[path] = member.symlink
        elif member.hardlink is not None:
            if not (original := inside(member.hardlink)).is_file():
                raise InputError(f"{archive}: {member.name!r} links to a file that it lacks")
            total += original.stat().st_size  # a build gets a copy of each
            check_size(archive, packed, total, count)
            path.hardlink_to(original)
        elif member.content and (content := member.content()):
            with content, path.open("wb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(0o755 if member.executable else 0o644)
    for path, text in links.items():  # last, so that nothing is ever written through one
        path.symlink_to(text)


def escaping_links(folder: Path) -> dict[str, Path]:
    """Each link that leads out of a folder, with its text."""
    root, found = folder.resolve(), {}
    for parent, folders, files in os.walk(root):
        for path in (Path(parent, name) for name in folders + files):
            if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(root):
                found[path.relative_to(root).as_posix()] = path.readlink()
    return found
