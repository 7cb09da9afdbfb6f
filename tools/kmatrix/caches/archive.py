"""Pack a cache's files into a zip, and unpack one that another machine made."""

import calendar
import os
import shutil
import stat
import time
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kmatrix.errors import MachineError
from kmatrix.sources.folder import walk

MAX_BYTES = 4 << 30  # of one archive's files together
MAX_FILES = 200_000
MAX_PACKED_BYTES = MAX_BYTES + (256 << 20)  # names and headers come on top
MAX_AGE_SECONDS = 30 * 24 * 3600
_EARLIEST = calendar.timegm((1980, 1, 1, 0, 0, 0))  # that a zip can hold
# zipfile unpacks only these in pieces of a bounded size.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def pack(root: Path, last_used: Mapping[str, float], target: Path) -> bool:
    """Write the named files below `root` to a zip, and return whether there were any.

    Each is dated by its last use. Links are left out, and so are the files that `recent` drops, and
    the oldest once there are too many bytes.
    """
    chosen, room = {}, MAX_BYTES
    for name in filter(_is_safe, recent(last_used)):
        with suppress(FileNotFoundError):
            status = (root / name).lstat()
            if stat.S_ISREG(status.st_mode) and status.st_size <= room:
                chosen[name] = status
                room -= status.st_size
    with zipfile.ZipFile(target, "w") as archive:
        for name, status in sorted(chosen.items()):
            moment = min(max(last_used[name], _EARLIEST), time.time())
            member = zipfile.ZipInfo(name, time.gmtime(moment)[:6])
            member.external_attr = (0o755 if status.st_mode & stat.S_IXUSR else 0o644) << 16
            member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, status.st_size
            with (root / name).open("rb") as source, archive.open(member, "w") as packed:
                shutil.copyfileobj(source, packed)
    return bool(chosen)


def recent(last_used: Mapping[str, float]) -> dict[str, float]:
    """Return the entries that are worth keeping, newest first.

    Age counts from the newest entry, so that a cell which is seldom built keeps its last work.
    """
    newest = min(max(last_used.values(), default=0), time.time())
    entries = sorted(last_used.items(), key=lambda entry: -entry[1])[:MAX_FILES]
    return {name: moment for name, moment in entries if newest - moment <= MAX_AGE_SECONDS}


def dates_in(folder: Path) -> dict[str, float]:
    """Return the time of each file below a folder, by its name."""
    return {name: (folder / name).lstat().st_mtime for name in walk(folder)}


def unpack(path: Path, target: Path) -> None:
    """Write an archive's files into a new folder, all as plain files with their dates.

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
