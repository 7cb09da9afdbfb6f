"""Pack a cache's files into a zip, and unpack one that another machine made."""

import calendar
import os
import shutil
import stat
import time
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from kmatrix.errors import MachineError

MAX_BYTES = 4 << 30  # of one archive's files together
MAX_FILES = 200_000
MAX_PACKED_BYTES = MAX_BYTES + (256 << 20)  # names and headers come on top
MAX_AGE_SECONDS = 14 * 24 * 3600
_EARLIEST = calendar.timegm((1980, 1, 1, 0, 0, 0))  # that a zip can hold
# zipfile unpacks only these in pieces of a bounded size.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def pack(root: Path, names: Iterable[str], target: Path, *, dated: bool = False) -> bool:
    """Write the named files below `root` to a zip, and return whether there were any.

    Links are left out, and so are the oldest files once a limit is reached. With `dated`, a file's
    time says when it was last used: it is kept, and a file far older than the newest is left out.
    """
    files = sorted(_plain_files(root, names), key=lambda file: (-file[1].st_mtime, file[0]))
    chosen, room = {}, MAX_BYTES
    for name, status in files[:MAX_FILES]:
        is_stale = dated and files[0][1].st_mtime - status.st_mtime > MAX_AGE_SECONDS
        if status.st_size <= room and not is_stale:
            chosen[name] = status
            room -= status.st_size
    with zipfile.ZipFile(target, "w") as archive:
        for name, status in sorted(chosen.items()):
            moment = min(max(status.st_mtime, _EARLIEST), time.time()) if dated else _EARLIEST
            member = zipfile.ZipInfo(name, time.gmtime(moment)[:6])
            member.external_attr = (0o755 if status.st_mode & stat.S_IXUSR else 0o644) << 16
            member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, status.st_size
            with (root / name).open("rb") as source, archive.open(member, "w") as packed:
                shutil.copyfileobj(source, packed)
    return bool(chosen)


def _plain_files(root: Path, names: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
    for name in filter(_is_safe, names):
        with suppress(FileNotFoundError):
            status = (root / name).lstat()
            if stat.S_ISREG(status.st_mode):
                yield name, status


def unpack(path: Path, target: Path) -> list[str]:
    """Write an archive's files into a new folder, all as plain files, and return their names.

    Raise MachineError if it is damaged, passes a limit, or names a place outside the folder.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            _check(members)
            for member in members:
                file = target / member.filename
                file.parent.mkdir(parents=True, exist_ok=True)
                mode = 0o777 if member.external_attr >> 16 & stat.S_IXUSR else 0o666
                file.touch(mode, exist_ok=False)
                with archive.open(member) as packed, file.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
                moment = min(calendar.timegm(member.date_time), time.time())
                os.utime(file, (moment, moment))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise MachineError(f"its archive is damaged: {error}") from error
    return [member.filename for member in members]


def _check(members: list[zipfile.ZipInfo]) -> None:
    """Raise unless these may be unpacked. zipfile never yields more than a member's stated size."""
    if len(members) > MAX_FILES or sum(member.file_size for member in members) > MAX_BYTES:
        raise MachineError(f"it holds over {MAX_FILES:,} files or {MAX_BYTES >> 30} GiB")
    for member in members:
        if not _is_safe(member.filename) or member.compress_type not in _METHODS:
            raise MachineError(f"its file {member.filename[:100]!r} may not be unpacked")


def _is_safe(name: str) -> bool:
    """Return whether a name is text, and stays inside its folder."""
    return name.isprintable() and not {"", ".", ".."} & set(name.split("/"))
