"""Which of a cell's keys each kind of edit changes, and so what it rebuilds."""

import shutil

import pytest

from kmatrix.images.origin import Root
from kmatrix.images.resolved import ResolvedCell, ResolvedLibrary
from kmatrix.resources import DOCKER
from tests.support.workspace import write_files

# The keys that an edit is expected to change.
ALL = ["base_key", "wheel_key", "fingerprint"]
FROM_THE_WHEEL = ["wheel_key", "fingerprint"]
THE_IMAGE = ["fingerprint"]
NONE = []


def keys(matrix, root="sha256:0", commit="0" * 40, packages=()):
    """Return the keys of a matrix's first cell, in the order of `ALL`."""
    library = ResolvedLibrary(matrix.cells[0].libraries[0], {"commit": commit}, ())
    plan = ResolvedCell(matrix.cells[0], Root("registry", root), packages, (library,))
    return [plan.base_key, *plan.wheel_keys, plan.fingerprint]


def changed(before, after):
    """Return the names of the keys that differ between two results of `keys`."""
    return [key for key, old, new in zip(ALL, before, after, strict=True) if old != new]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("  one:", "  renamed:", NONE),
        ("      a:", "      renamed:", NONE),
        ("example.com/aiter", "example.com/mirror", NONE),
        ("0123456}", "0123456, excuses: {check: imports, case: x, reason: y}}", NONE),
        ("[gfx942]", "[gfx942]\n    toolchain: true", THE_IMAGE),
        ("[gfx942]", "[gfx950]", FROM_THE_WHEEL),
        ("0123456}", "0123456, prebuild: true}", FROM_THE_WHEEL),
        ("0123456}", "0123456, prebuild: []}", NONE),
        ("0123456}", "0123456, prebuild: [module_a]}", FROM_THE_WHEEL),
        ("0123456}", "0123456, env: {A: b}}", FROM_THE_WHEEL),
        ("0123456}", "0123456, pip: x}", FROM_THE_WHEEL),
        ("[gfx942]", "[gfx942]\n    epoch: 1", ALL),
        ("[gfx942]", "[gfx942]\n    cpu: arm64", ALL),
        ("[gfx942]", "[gfx942]\n    apt: x", ALL),
        ("[gfx942]", "[gfx942]\n    env: {A: b}", ALL),
        ("[gfx942]", "[gfx942]\n    run: x", ALL),
    ],
)
def test_an_edit_changes_the_keys_of_what_it_affects(read, old, new, expected):
    assert changed(keys(read()), keys(read(old, new))) == expected


@pytest.mark.parametrize(
    ("old", "before", "after", "expected"),
    [
        ("[gfx942]", "\n    apt: x", "\n    apt: x\n    apt_suites: experimental", ALL),
        ("0123456", ", prebuild: true", ", prebuild: [module_a]", FROM_THE_WHEEL),
        ("0123456", ", prebuild: [module_a]", ", prebuild: [module_b]", FROM_THE_WHEEL),
        ("0123456", ", prebuild: [module_a, module_b]", ", prebuild: [module_b, module_a]", NONE),
    ],
)
def test_a_key_that_goes_with_another_counts_too(read, old, before, after, expected):
    assert changed(keys(read(old, old + before)), keys(read(old, old + after))) == expected


def test_what_was_resolved_is_in_the_keys(read):
    matrix = read()
    assert changed(keys(matrix), keys(matrix, commit="1" * 40)) == FROM_THE_WHEEL
    assert changed(keys(matrix), keys(matrix, root="sha256:1")) == ALL
    assert changed(keys(matrix), keys(matrix, packages=("a==2",))) == ALL


def test_a_patch_counts_by_its_content(read, tmp_path):
    write_files(tmp_path, {"a.patch": "1", "b.patch": "1", "c.patch": "2"})
    a, b, c = (keys(read("0123456}", f"0123456, patches: {name}.patch}}")) for name in "abc")
    assert (changed(a, b), changed(a, c)) == ([], FROM_THE_WHEEL)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("checks/compile.py", "+#", NONE),
        ("recipe.yaml", "+vendored: engine.aiter", NONE),
        ("warm.sh", "+#", THE_IMAGE),
        ("build.sh", "+#", FROM_THE_WHEEL),
    ],
)
def test_build_files_are_in_the_keys_and_checks_are_not(read, tmp_path, name, text, expected):
    before = keys(read())
    own = shutil.copytree(DOCKER / "libraries" / "aiter", tmp_path / "docker/libraries/aiter")
    write_files(own, {name: text})
    assert changed(before, keys(read())) == expected
