"""Unpack a tar or zip archive without letting it write outside its folder or fill the disk.

Both formats go through one writer. tarfile's `data` filter cannot replace its checks: the filter
accepts absolute names, and it judges each link alone and when it is made. So it passes a link that
leads out through a later link, or once the top folder is dropped.
"""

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
MAX_RATIO = 100  # source code compresses 5 to 20 times, and a zip bomb 1000 times or more
ANY_RATIO_BYTES = 1024**3  # MAX_RATIO applies only above this size
_MAX_HEADER = 1024**2
_MAX_LINK_BYTES = 4096
_DAMAGED = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError)


@dataclass(frozen=True)
class _ArchiveMember:
    """A member of a tar or zip archive: a file with `content`, a link, or nothing to write."""

    name: str
    size: int = 0
    executable: bool = False
    content: Callable[[], IO[bytes] | None] | None = None
    symlink: str | None = None
    hardlink: str | None = None


class _StrictTarInfo(tarfile.TarInfo):
    """A tar header that raises ReadError if it is damaged, missing or too long.

    tarfile itself takes a bad header for the end of the archive, and reads one of any length.
    """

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
    """Unpack an archive as the folder `target`, which must not exist.

    A single top folder, as an sdist has, is dropped unless it is a Python package.
    """
    staged = target.with_name(target.name + ".unpacking")
    staged.mkdir()
    try:
        _extract(archive, staged.resolve())
    except _DAMAGED as error:
        raise InputError(f"{archive}: not a whole tar or zip archive: {error}") from error
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        raise InputError(f"{archive}: two of its members claim one path") from error
    except (OSError, RuntimeError, ValueError) as error:
        # Blame the archive only if there is no errno (bad gzip or bz2 data, a zip's password),
        # or for too long a name or too many links. Other errors are this machine's.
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
    # Check links last: dropping the top folder changes where they lead.
    escaping = escaping_links(target)
    if escaping:
        raise InputError(f"{archive}: the link {min(escaping)!r} leaves the archive's folder")


def is_whole(archive: Path) -> bool:
    """Return whether a file is a tar or a zip that can be listed to its end."""
    packed, total, count = archive.stat().st_size, 0, 0
    try:
        for count, member in enumerate(_members(archive), 1):
            total += member.size
            check_size(archive, packed, total, count)
    except (*_DAMAGED, OSError, ValueError):  # gzip and bz2 raise OSError for bad data
        return False
    return count > 0


def check_size(archive: Path, packed: int, size: int, files: int) -> None:
    """Raise InputError if `packed` bytes would unpack to too many bytes or files."""
    if size > MAX_BYTES or files > MAX_FILES:
        limits = f"{MAX_BYTES // 1024**3} GiB or {MAX_FILES} files"
        raise InputError(f"{archive}: unpacks to more than {limits}")
    if size > max(ANY_RATIO_BYTES, MAX_RATIO * packed):
        message = f"{archive}: unpacks to more than {MAX_RATIO} times its size"
        raise InputError(message, hint="if you trust it, unpack it and name the folder")


def _members(archive: Path) -> Iterator[_ArchiveMember]:
    """Return the members of a zip or a tar, told apart by content and not by name."""
    with archive.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    return _zip_members(archive) if is_zip else _tar_members(archive)


def _zip_members(archive: Path) -> Iterator[_ArchiveMember]:
    """Yield a zip's files and links, after checking the total size that its directory states."""
    with zipfile.ZipFile(archive) as zipped:
        entries = zipped.infolist()
        size = sum(entry.file_size for entry in entries)
        check_size(archive, archive.stat().st_size, size, len(entries))
        for entry in entries:
            if entry.is_dir():
                continue
            mode = entry.external_attr >> 16
            if stat.S_ISLNK(mode) and entry.file_size < _MAX_LINK_BYTES:
                yield _ArchiveMember(entry.filename, symlink=os.fsdecode(zipped.read(entry)))
            else:
                yield _ArchiveMember(
                    entry.filename,
                    size=entry.file_size,
                    executable=bool(mode & stat.S_IXUSR),
                    content=partial(zipped.open, entry),
                )


def _tar_members(archive: Path) -> Iterator[_ArchiveMember]:
    """Yield a tar's members in order, and then verify the checksum of its compression."""
    with tarfile.open(archive, tarinfo=_StrictTarInfo) as tar:
        for info in tar:
            if info.issym():
                yield _ArchiveMember(info.name, symlink=info.linkname)
            elif info.islnk():
                yield _ArchiveMember(info.name, hardlink=info.linkname)
            elif info.isfile():
                yield _ArchiveMember(
                    info.name,
                    size=info.size,
                    executable=bool(info.mode & stat.S_IXUSR),
                    content=partial(tar.extractfile, info),
                )
            else:
                yield _ArchiveMember("")  # not written, but it counts towards the limits
        assert tar.fileobj
        tar.fileobj.read(16 * _MAX_HEADER)  # the checksum comes after the tar's padding


def _extract(archive: Path, root: Path) -> None:
    """Write an archive's members under `root`, checking each one's path and the size so far."""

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
            original = inside(member.hardlink)
            if not original.is_file():
                raise InputError(f"{archive}: {member.name!r} links to a file that it lacks")
            total += original.stat().st_size  # a build gets a copy of each
            check_size(archive, packed, total, count)
            path.hardlink_to(original)
        elif member.content:
            content = member.content()
            assert content  # tarfile gives None only for what is not a file
            with content, path.open("wb") as file:
                shutil.copyfileobj(content, file)
            path.chmod(0o755 if member.executable else 0o644)
    # Make symbolic links last, so that no file is written through one.
    for path, text in links.items():
        path.symlink_to(text)


def escaping_links(folder: Path) -> dict[str, Path]:
    """Return the target of each symbolic link that leads out of `folder`, by the link's path."""
    root, found = folder.resolve(), {}
    for parent, folders, files in os.walk(root):
        for name in folders + files:
            path = Path(parent, name)
            if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(root):
                found[path.relative_to(root).as_posix()] = path.readlink()
    return found
