"""Merging wheels by their compressed bytes gives what writing one wheel would."""

import base64
import csv
import hashlib
import io
import random
import zipfile

import pytest

from kmatrix.images.merge_wheels import merge_wheels


class Unseekable(io.FileIO):
    """A file that cannot seek, which makes zipfile put each member's sizes after its data."""

    def seek(self, *_):
        raise OSError


def write(path, files, chance):
    """Write a wheel of `files` (content and mode, by name), choosing zip features at random."""

    def row(name):
        hashed = base64.urlsafe_b64encode(hashlib.sha256(files[name][0]).digest()).rstrip(b"=")
        return [name, f"sha256={hashed.decode()}", len(files[name][0])]

    record = io.StringIO()
    csv.writer(record).writerows([*map(row, files), ["a.dist-info/RECORD", "", ""]])
    whole = files | {"a.dist-info/RECORD": (record.getvalue().encode(), 0o644)}
    with chance.choice([io.FileIO, Unseekable])(path, "w") as file, zipfile.ZipFile(file, "w") as z:
        for name, (content, mode) in whole.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = mode << 16
            member.compress_type = chance.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
            with z.open(member, "w", force_zip64=chance.random() < 0.3) as opened:
                opened.write(content)
    return path


def read(path):
    """Return a wheel's files as `write` takes them, and the sorted lines of its RECORD."""
    with zipfile.ZipFile(path) as z:
        found = {m.filename: (z.read(m), m.external_attr >> 16) for m in z.infolist()}
        assert len(found) == len(z.infolist())
    return found | {"a.dist-info/RECORD": sorted(found["a.dist-info/RECORD"][0].splitlines())}


@pytest.mark.parametrize("seed", range(20))
def test_a_merged_wheel_equals_one_written_whole(tmp_path, seed):
    chance = random.Random(seed)

    def files(*folders):
        names = [folder + name for folder in folders for name in ("a.py", "é, b/c.h", "RECORD")]
        return {n: (chance.randbytes(chance.randrange(99)) * 9, 0o755 - seed % 2) for n in names}

    own, one, two = files("a/"), files("m/one/"), files("m/two/")
    earlier = {
        "m/one/": write(tmp_path / "1", files("a/", "m/one2/", "m/two/") | one, chance),
        "m/two/": write(tmp_path / "2", two | files("a/"), chance),
    }
    merge_wheels(write(tmp_path / "rest", own, chance), earlier, tmp_path / "merged")
    assert read(tmp_path / "merged") == read(write(tmp_path / "whole", own | one | two, chance))
