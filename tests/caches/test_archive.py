"""What goes into a cache's archive, and which archives are refused."""

import os
import random
import time
import zipfile

import pytest

from kmatrix.caches import archive
from kmatrix.errors import MachineError
from kmatrix.sources.folder import walk
from tests.support.workspace import write_files

DAY = 24 * 3600


def round_trip(tmp_path):
    """Pack the folder `in`, unpack it as `out`, and return the names that arrive."""
    archive.pack(tmp_path / "in", archive.dates_in(tmp_path / "in"), tmp_path / "zip")
    archive.unpack(tmp_path / "zip", tmp_path / "out")
    return sorted(walk(tmp_path / "out"))


def aged(folder, **days):
    """Write a file of ten bytes for each name, last used that many days ago."""
    write_files(folder, dict.fromkeys(days, "0123456789"))
    for name, age in days.items():
        os.utime(folder / name, (time.time() - age * DAY,) * 2)


def test_plain_files_arrive_with_their_times_and_links_stay_behind(tmp_path):
    aged(tmp_path / "in", old=3)
    write_files(tmp_path, {"in/deep/.tool": "#!/bin/sh", "secret": "of this machine"})
    (tmp_path / "in/deep/.tool").chmod(0o4755)
    (tmp_path / "in/link").symlink_to(tmp_path / "secret")
    (tmp_path / "in/above").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "in/pipe")
    assert round_trip(tmp_path) == ["deep/.tool", "old"]
    assert (tmp_path / "out/deep/.tool").stat().st_mode & 0o7100 == 0o100
    assert (tmp_path / "out/old").read_text() == "0123456789"
    assert time.time() - (tmp_path / "out/old").stat().st_mtime == pytest.approx(3 * DAY, abs=60)


@pytest.mark.parametrize(
    ("limit", "value", "kept"),
    [("MAX_BYTES", 25, "ab"), ("MAX_FILES", 1, "b"), ("MAX_AGE_SECONDS", 14 * DAY, "abc")],
)
def test_the_oldest_files_give_way_to_a_limit(tmp_path, monkeypatch, limit, value, kept):
    monkeypatch.setattr(archive, limit, value)
    aged(tmp_path / "in", a=101, b=100, c=113, d=115)
    assert round_trip(tmp_path) == list(kept)


def test_a_file_that_has_gone_or_a_date_in_the_future_spoils_no_other(tmp_path):
    aged(tmp_path / "in", a=1, b=-400)
    assert round_trip(tmp_path) == ["a", "b"]
    assert not archive.pack(tmp_path / "in", {"gone": time.time()}, tmp_path / "empty.zip")


@pytest.mark.parametrize("name", ["../x", "a/../../x", "{folder}/x", "a//x", "a/", "x\ny"])
def test_a_name_that_may_lead_elsewhere_refuses_the_whole_archive(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "zip", "w") as made:
        made.writestr("good", "")
        made.writestr(name.format(folder=tmp_path), "")
    with pytest.raises(MachineError, match="may not be unpacked"):
        archive.unpack(tmp_path / "zip", tmp_path / "out")
    assert list(walk(tmp_path)) == ["zip"]


def test_a_link_is_unpacked_as_a_plain_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "zip", "w") as made:
        link = zipfile.ZipInfo("link")
        link.external_attr = 0o120777 << 16
        made.writestr(link, "..")
    archive.unpack(tmp_path / "zip", tmp_path / "out")
    assert (tmp_path / "out/link").read_text() == ".."


def test_an_archive_that_would_grow_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "zip", "w", zipfile.ZIP_DEFLATED) as made:
        made.writestr("zeros", bytes(1001))
    with pytest.raises(MachineError, match="it holds over"):
        archive.unpack(tmp_path / "zip", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_random_damage_never_yields_another_content(tmp_path):
    files = {"a": "one" * 50, "b/c": "two" * 50}
    write_files(tmp_path / "in", files)
    round_trip(tmp_path)
    whole, chance, refused = (tmp_path / "zip").read_bytes(), random.Random(1), 0
    for number in range(300):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        (tmp_path / "zip").write_bytes(damaged)
        out = tmp_path / str(number)
        try:
            archive.unpack(tmp_path / "zip", out)
        except (MachineError, OSError):
            refused += 1
        else:
            assert {name: (out / name).read_text() for name in walk(out)}.items() <= files.items()
    assert refused > 50
