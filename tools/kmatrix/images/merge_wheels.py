"""Add folders of other wheels to a wheel, without compressing their files again."""

import copy
import csv
import io
import struct
import zipfile
from collections.abc import Mapping
from pathlib import Path

_HEADER = struct.Struct("<26xHH")  # a member's own; it ends in the lengths of two more fields
_SIZES_FOLLOW = 0x08


def merge_wheels(wheel: Path, folders: Mapping[str, Path], target: Path) -> None:
    """`folders` has a wheel for each prefix. ValueError if `wheel` has files of its own there."""
    with zipfile.ZipFile(wheel) as own, zipfile.ZipFile(target, "w") as out:
        if clash := [name for name in own.namelist() if name.startswith(tuple(folders))]:
            raise ValueError(f"the build writes {clash[0]}")
        rows = []
        for prefix, path in folders.items():
            with zipfile.ZipFile(path) as other:
                rows += [row for row in _record(other)[1] if row[0].startswith(prefix)]
                for member in other.infolist():
                    if member.filename.startswith(prefix):
                        _copy(other, member, out)
        record, own_rows = _record(own)
        for member in own.infolist():
            if member is not record:
                _copy(own, member, out)
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([*rows, *own_rows])
        out.writestr(copy.copy(record), text.getvalue())


def _record(wheel: zipfile.ZipFile) -> tuple[zipfile.ZipInfo, list[list[str]]]:
    for member in wheel.infolist():
        if member.filename.endswith(".dist-info/RECORD") and member.filename.count("/") == 1:
            lines = wheel.read(member).decode().splitlines()
            return member, [row for row in csv.reader(lines) if row]
    raise ValueError("a wheel has no RECORD")


def _copy(source: zipfile.ZipFile, member: zipfile.ZipInfo, out: zipfile.ZipFile) -> None:
    """zipfile has no call for this. It writes its index from `filelist`, at `start_dir`."""
    assert source.fp and out.fp
    source.fp.seek(member.header_offset)
    source.fp.seek(sum(_HEADER.unpack(source.fp.read(_HEADER.size))), io.SEEK_CUR)
    moved = copy.copy(member)
    moved.header_offset, moved.extra = out.fp.tell(), b""
    moved.flag_bits &= ~_SIZES_FOLLOW
    out.fp.write(moved.FileHeader())
    out.fp.write(source.fp.read(member.compress_size))
    out.filelist.append(moved)
    out.start_dir = out.fp.tell()
