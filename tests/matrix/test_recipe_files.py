"""A recipe is read once, whole, and as its author meant it."""

import pytest

from kmatrix import resources
from kmatrix.errors import InputError
from kmatrix.matrix.recipe import Recipe
from tests.support.workspace import write_files


@pytest.fixture
def folder(workspace):
    return workspace.folder / "docker/libraries/tiny"


def test_a_later_edit_reaches_neither_a_build_nor_a_check(folder):
    names = ["build.sh", "checks/compile.py"]
    originals = [(folder / name).read_bytes() for name in names]
    recipe = Recipe.read(folder)
    write_files(folder, dict.fromkeys(names, "edited"))
    assert [recipe.build_files[names[0]], recipe.portable.files[names[1]]] == originals


def test_a_linked_folder_is_read_like_any_other(folder, tmp_path):
    plain = Recipe.read(folder)
    (folder / "checks").rename(tmp_path / "shared")
    (folder / "checks").symlink_to(tmp_path / "shared")
    assert Recipe.read(folder).files == plain.files


@pytest.mark.parametrize(
    ("target", "cause"), [("gone", "which does not exist"), ("..", "a folder that it is in")]
)
def test_a_link_that_cannot_be_followed_is_named(folder, target, cause):
    (folder / "checks/audit.py").symlink_to(target)
    with pytest.raises(InputError, match=rf"checks/audit\.py: this link .*{cause}"):
        Recipe.read(folder)


def test_scripts_saved_on_windows_equal_clean_ones_and_data_is_left_alone(folder):
    write_files(folder, {"bin/tool": "#!/usr/bin/env python3\nprint()\n", "more.sh": "true\n"})
    clean = Recipe.read(folder)
    for name in ("build.sh", "warm.sh", "bin/tool", "more.sh"):
        text = (folder / name).read_text()
        (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert Recipe.read(folder).build_hashes == clean.build_hashes
    data = {"table.csv": b"a\r\n", "installer.sh": b"#!/bin/sh\n\0\r\n"}
    for name, content in data.items():
        (folder / name).write_bytes(content)
    assert data.items() <= Recipe.read(folder).files.items()


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("checks/kernels_cpu.py", "checks/kernels-cpu.py"),
        ("checks/compile.py", "checks/Compile.py"),
        ("warm.sh", "WARM.SH"),
    ],
)
def test_a_file_that_would_not_run_for_its_spelling_is_named(folder, name, typed):
    (folder / name).rename(folder / typed)
    with pytest.raises(InputError, match=f"(?s){typed}: this would never run.*rename it to {name}"):
        Recipe.read(folder)


@pytest.mark.parametrize(
    "name", ["identity.py", "linkage/__init__.py", "audit/__init__.py", "contract/more.py"]
)
@pytest.mark.parametrize("text", ["def check_x(c): pass", "check_x = f", "from .a import check_x"])
def test_cases_that_no_check_would_run_are_named(folder, name, text):
    path = folder / "checks" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("from subprocess import check_call\ndef helper():\n    check_call(['true'])")
    Recipe.read(folder)
    path.write_text(text)
    with pytest.raises(InputError, match=f"{name}: its cases would never run"):
        Recipe.read(folder)


def test_a_package_may_not_hide_a_file_of_cases(folder):
    (folder / "checks/compile").mkdir()
    (folder / "checks/compile/__init__.py").touch()
    with pytest.raises(InputError, match=r"compile\.py: this would never run"):
        Recipe.read(folder)


def test_too_large_a_recipe_is_refused(folder, monkeypatch):
    monkeypatch.setattr(resources, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="tiny: its files are larger than"):
        Recipe.read(folder)
