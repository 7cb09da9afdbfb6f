"""Add folders of other wheels to a wheel, without compressing their files again."""

import copy
import csv
import io
import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path

# The fixed part of the header before a member's data. It ends in the lengths of the member's name
# and of its extra field, which come next.
_LOCAL_HEADER = struct.Struct("<26xHH")
_SIZES_FOLLOW = 0x08  # the flag for sizes that stand after a member's data, and not in its header


def merge_wheels(wheel: Path, folders: Mapping[str, Path], target: Path) -> None:
    """Write `wheel` to `target`, with more folders and their lines of RECORD.

    `folders` maps each folder's prefix to the wheel to take it from. Raise ValueError if `wheel`
    has files of its own under one of them.
    """
    with zipfile.ZipFile(wheel) as own, zipfile.ZipFile(target, "w") as out:
        clashes = [name for name in own.namelist() if name.startswith(tuple(folders))]
        if clashes:
            raise ValueError(f"the build writes {clashes[0]}")
        rows = []
        for prefix, path in folders.items():
            with zipfile.ZipFile(path) as other:
                _, other_rows = _read_record(other)
                rows += [row for row in other_rows if row[0].startswith(prefix)]
                for member in other.infolist():
                    if member.filename.startswith(prefix):
                        _copy_compressed(other, member, out)
        record, own_rows = _read_record(own)
        for member in own.infolist():
            if member is not record:
                _copy_compressed(own, member, out)
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([*rows, *own_rows])
        out.writestr(copy.copy(record), text.getvalue())


def _read_record(wheel: zipfile.ZipFile) -> tuple[zipfile.ZipInfo, list[list[str]]]:
    """Return a wheel's RECORD member, and its rows."""
    for member in wheel.infolist():
        if member.filename.endswith(".dist-info/RECORD") and member.filename.count("/") == 1:
            lines = wheel.read(member).decode().splitlines()
            return member, [row for row in csv.reader(lines) if row]
    raise ValueError("a wheel has no RECORD")


def _copy_compressed(
    source: zipfile.ZipFile, member: zipfile.ZipInfo, out: zipfile.ZipFile
) -> None:
    """Copy a member's compressed bytes to another archive.

    zipfile has no call for this, so it is done through two undocumented attributes: on closing, an
    archive writes its index from `filelist`, at the offset `start_dir`.
    """
    assert source.fp and out.fp
    source.fp.seek(member.header_offset)
    name_length, extra_length = _LOCAL_HEADER.unpack(source.fp.read(_LOCAL_HEADER.size))
    source.fp.seek(name_length + extra_length, io.SEEK_CUR)

    moved = copy.copy(member)
    moved.header_offset = out.fp.tell()
    moved.extra = b""  # may hold the old offset; zipfile adds what a large member needs
    moved.flag_bits &= ~_SIZES_FOLLOW
    out.fp.write(moved.FileHeader())
    out.fp.write(source.fp.read(member.compress_size))
    out.filelist.append(moved)
    out.start_dir = out.fp.tell()
