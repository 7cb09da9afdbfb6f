import shutil

import pytest

from kmatrix.images.origin import Root
from kmatrix.images.resolved import ResolvedCell, ResolvedLibrary
from kmatrix.resources import DOCKER
from tests.support.workspace import write_files

KEYS = ("base_key", "wheel_key", "fingerprint")


def keys(matrix, root="sha256:0", commit="0" * 40, packages=()):
    library = ResolvedLibrary(matrix.cells[0].libraries[0], {"commit": commit}, ())
    plan = ResolvedCell(matrix.cells[0], Root("registry", root), packages, (library,))
    return [plan.base_key, *plan.wheel_keys, plan.fingerprint]


def changed(before, after):
    return [key for key, old, new in zip(KEYS, before, after, strict=True) if old != new]


@pytest.mark.parametrize(
    ("old", "new", "first"),
    [
        ("  one:", "  renamed:", 3),
        ("      a:", "      renamed:", 3),
        ("example.com/aiter", "example.com/mirror", 3),
        ("0123456}", "0123456, excuses: {check: imports, case: x, reason: y}}", 3),
        ("[gfx942]", "[gfx942]\n    toolchain: true", 2),
        ("[gfx942]", "[gfx950]", 1),
        ("0123456}", "0123456, prebuild: true}", 1),
        ("0123456}", "0123456, prebuild: []}", 3),
        ("0123456}", "0123456, prebuild: [module_a]}", 1),
        ("0123456}", "0123456, env: {A: b}}", 1),
        ("0123456}", "0123456, pip: x}", 1),
        ("[gfx942]", "[gfx942]\n    epoch: 1", 0),
        ("[gfx942]", "[gfx942]\n    cpu: arm64", 0),
        ("[gfx942]", "[gfx942]\n    apt: x", 0),
        ("[gfx942]", "[gfx942]\n    env: {A: b}", 0),
        ("[gfx942]", "[gfx942]\n    run: x", 0),
    ],
)
def test_an_edit_changes_the_keys_of_what_it_affects(read, old, new, first):
    assert changed(keys(read()), keys(read(old, new))) == list(KEYS[first:])


@pytest.mark.parametrize(
    ("old", "before", "after", "first"),
    [
        ("[gfx942]", "\n    apt: x", "\n    apt: x\n    apt_suites: experimental", 0),
        ("0123456", ", prebuild: true", ", prebuild: [module_a]", 1),
        ("0123456", ", prebuild: [module_a]", ", prebuild: [module_b]", 1),
        ("0123456", ", prebuild: [module_a, module_b]", ", prebuild: [module_b, module_a]", 3),
    ],
)
def test_a_key_that_goes_with_another_counts_too(read, old, before, after, first):
    assert changed(keys(read(old, old + before)), keys(read(old, old + after))) == list(
        KEYS[first:]
    )


def test_what_was_resolved_is_in_the_keys(read):
    matrix = read()
    assert changed(keys(matrix), keys(matrix, commit="1" * 40)) == list(KEYS[1:])
    assert changed(keys(matrix), keys(matrix, root="sha256:1")) == list(KEYS)
    assert changed(keys(matrix), keys(matrix, packages=("a==2",))) == list(KEYS)


def test_a_patch_counts_by_its_content(read, tmp_path):
    write_files(tmp_path, {"a.patch": "1", "b.patch": "1", "c.patch": "2"})
    a, b, c = (keys(read("0123456}", f"0123456, patches: {name}.patch}}")) for name in "abc")
    assert (changed(a, b), changed(a, c)) == ([], list(KEYS[1:]))


@pytest.mark.parametrize(
    ("name", "text", "first"),
    [
        ("checks/compile.py", "+#", 3),
        ("recipe.yaml", "+vendored: engine.aiter", 3),
        ("warm.sh", "+#", 2),
        ("build.sh", "+#", 1),
    ],
)
def test_build_files_are_in_the_keys_and_checks_are_not(read, tmp_path, name, text, first):
    before = keys(read())
    own = shutil.copytree(DOCKER / "libraries" / "aiter", tmp_path / "docker/libraries/aiter")
    write_files(own, {name: text})
    assert changed(before, keys(read())) == list(KEYS[first:])
