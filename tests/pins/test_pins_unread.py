"""Build files that are unusual: each is read, or is named and keeps the result from being green."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmatrix import pins
from kmatrix.errors import InputError
from kmatrix.pins import syncing
from tests.support.pinned import BASE, here
from tests.support.workspace import write_files

AITER = "https://github.com/ROCm/aiter"
REQUIREMENT = f"aiter @ git+{AITER}@v1\n"
CLONE = f"git clone -b v1 {AITER}\n"


@pytest.fixture
def engine(workspace):
    """Return the folder of an engine that pins v2, as the matrix does."""
    workspace.matrix({"p": {"git": AITER, "ref": "v2"}}, {"b": BASE}, library="aiter")
    write_files(workspace.folder, {"engine/install.sh": CLONE.replace("v1", "v2")})
    return workspace.folder / "engine"


def statuses(workspace, *flags):
    commands = (["scan"], ["sync", "--check"], ["sync"])
    return [here(workspace, "pins", *command, "engine", *flags).status for command in commands]


@given(
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    note=st.text("aé✓😀\u2028 ", max_size=5),
    file=st.sampled_from([("requirements.txt", REQUIREMENT), ("install", CLONE)]),
)
def test_a_file_is_read_and_written_in_its_own_encoding(encoding, newline, note, file):
    name, line = file
    text = f"#!/bin/sh\n# {note}\n{line}".replace("\n", newline)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes(text.encode(encoding))
        found = pins.scan(path.parent, pins.libraries())
        assert ([(pin.ref, pin.line) for pin in found.pins], found.unread) == ([("v1", 3)], ())
        syncing.write(path.parent, [syncing.PinEdit(found.pins[0], "v2.0")])
        assert path.read_bytes() == text.replace("v1", "v2.0").encode(encoding)


def test_a_file_whose_byte_order_would_change_is_read_but_not_written(workspace, engine):
    content = f"\ufeff{REQUIREMENT}".encode("utf-16-be")
    (engine / "requirements.txt").write_bytes(content)
    assert statuses(workspace) == [1, 1, 2]
    assert (engine / "requirements.txt").read_bytes() == content


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("requirements.txt", REQUIREMENT + "#" * 2_000_000, "larger than 2 MB"),
        ("requirements.txt", REQUIREMENT + "\0", "NUL"),
        ("requirements.txt", f"# ours\r{REQUIREMENT.strip()}\r", "carriage return"),
        ("requirements.txt", REQUIREMENT.encode("utf-16")[:-1], "not valid text"),
        ("a.sh", f'true\necho "one\n{CLONE}', "line 2"),
        ("Dockerfile", f'FROM a\nRUN echo "one && {CLONE}', "line 2"),
        ("a.cmake", f"\nFetchContent_Declare(a GIT_REPOSITORY {AITER} GIT_TAG v1", "line 2"),
        ("a.json", f'{{\n"repo: "{AITER}", "ref": "v1"}}', "line 2"),
        ("pyproject.toml", f'\ndependencies = ["{REQUIREMENT}]', "line 2"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_file_that_is_not_read_is_named(workspace, engine, name, content, cause):
    (engine / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    ran = here(workspace, "pins", "scan", "engine", "--json")
    (unread,) = ran.json["unread"]
    assert (unread["file"], cause in unread["reason"], name in ran.err) == (name, True, True)
    assert 0 not in statuses(workspace)
    assert statuses(workspace, "--skip", name) == [0, 0, 0]
    with pytest.raises(InputError, match=name):  # as `bump` asks
        pins.scan(engine, pins.libraries()).choose("aiter")


def test_what_cannot_hold_a_pin_is_no_obstacle(workspace, engine):
    files = {
        "big.json": "1," * 1_500_000,
        "a.sh": '# aiter\n"',
        "c.json": '{"a": "aiter", // why\n}',
    }
    write_files(engine, files)
    (engine / "program").write_bytes(b"\xff\xfe\x00aiter")
    (engine / "again").symlink_to(".")
    assert statuses(workspace) == [0, 0, 0]
    os.truncate(engine / "big.json", 10**11)  # now it is too large even to search
    assert statuses(workspace) == [2, 2, 2]
    (engine / "big.json").unlink()


@pytest.mark.parametrize(
    ("link", "target"), [("requirements", "lists"), ("requirements.txt", "lists/a.txt")]
)
def test_a_link_is_followed_only_inside_the_tree(workspace, engine, link, target):
    for folder in (engine, workspace.folder):
        write_files(folder, {"lists/a.txt": REQUIREMENT})
    (engine / link).symlink_to(f"../{target}")
    assert statuses(workspace) == [2, 2, 2]
    (engine / link).unlink()
    (engine / link).symlink_to(target)
    assert statuses(workspace) == [1, 1, 0]
    assert (engine / link).is_symlink() and "v2" in (engine / "lists/a.txt").read_text()
    assert (workspace.folder / "lists/a.txt").read_text() == REQUIREMENT


def test_what_may_not_be_opened_is_named():
    with tempfile.TemporaryDirectory() as name:
        root, libraries, user = Path(name), pins.libraries(), os.geteuid()
        write_files(root, {"a.sh": CLONE, "closed/b.sh": CLONE})
        root.chmod(0o755)
        for closed in ("a.sh", "closed"):
            (root / closed).chmod(0)
        os.seteuid(user or 4321)  # root may open anything
        try:
            found = pins.scan(root, libraries)
        finally:
            os.seteuid(user)
    assert sorted(each.file for each in found.unread) == ["a.sh", "closed"]


def test_a_distributions_name_makes_a_syntax_error_count_only_before_a_version(workspace, engine):
    pins_of_matrix = {"p": {"pypi": "engine==1", "vendored": "engine.aiter"}}
    workspace.matrix(pins_of_matrix, {"b": BASE}, library="aiter")
    for requirement, status in (("engine", 0), ("engine==2", 2)):
        write_files(engine, {"a.sh": f'pip install "{requirement}\n'})
        assert here(workspace, "pins", "scan", "engine").status == status
