"""A user's files: one that is too large is not read, and one that is replaced stays theirs."""

import os
import stat
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from kmatrix.files import replacing
from kmatrix.store import write_atomic
from tests.support.pinned import BASE, here

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")


def identity(path):
    status = path.stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


@pytest.fixture
def theirs():
    """Yield a file of user 1234 and group 50, in a folder where anyone may write."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        path = Path(folder, "file")
        path.write_text("the old text")
        os.chown(path, 1234, 50)
        yield path


@contextmanager
def as_another_member_of_the_group():
    group = os.getegid()
    os.setegid(50)
    os.seteuid(4321)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)


@needs_root
def test_root_leaves_a_file_with_its_owner(theirs):
    theirs.chmod(0o2750)
    os.utime(theirs, (0, 0))
    write_atomic(theirs, "new")
    assert (theirs.read_text(), identity(theirs)) == ("new", (1234, 50, 0o2750))
    assert theirs.stat().st_mtime > 0


@needs_root
def test_a_colleague_changes_a_file_only_if_it_can_stay_the_owners(theirs):
    theirs.chmod(0o640)
    with as_another_member_of_the_group(), pytest.raises(PermissionError):
        write_atomic(theirs, "new")
    assert theirs.read_text() == "the old text"
    theirs.chmod(0o660)
    with as_another_member_of_the_group():
        write_atomic(theirs, "new")
    assert (theirs.read_text(), identity(theirs)) == ("new", (1234, 50, 0o660))
    assert list(theirs.parent.iterdir()) == [theirs]


@pytest.mark.parametrize("link", [Path.hardlink_to, Path.symlink_to])
@pytest.mark.parametrize("text", ["", "short", "much longer than it was"])
def test_every_name_of_a_file_has_the_new_text_or_after_an_error_the_old(tmp_path, link, text):
    one, other = tmp_path / "one", tmp_path / "other"
    one.write_text("the old text")
    link(other, one)
    with pytest.raises(KeyboardInterrupt), replacing(other) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["the old text"] * 2
    write_atomic(other, text)
    assert [path.read_text() for path in tmp_path.iterdir()] == [text] * 2


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("matrix.yaml", "list"),
        ("matrix.lock", "list"),
        ("accept.yaml", "check --engine sources/a --library sources/a --accept accept.yaml"),
        ("docker/libraries/tiny/recipe.yaml", "list"),
        ("out/cell-a.kmatrix.json", "report --from out"),
        ("saved.json", "compare saved.json saved.json"),
    ],
)
def test_a_huge_file_is_refused_before_it_is_read(workspace, name, command):
    workspace.matrix({"a": workspace.source("a")}, {"b": BASE})
    path = workspace.folder / name
    path.parent.mkdir(exist_ok=True)
    path.touch()
    os.truncate(path, 1024**4)  # it takes no room on the disk, and fits in no memory
    ran = here(workspace, *command.split())
    path.unlink()
    assert (ran.status, f"{name}: larger than" in ran.err) == (2, True)


def test_an_endless_file_is_refused(workspace):
    ran = here(workspace, "list", "-f", "/dev/zero")
    assert (ran.status, "/dev/zero: larger than 4 MiB" in ran.err) == (2, True)
