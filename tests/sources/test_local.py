"""A folder as a source: what is in its snapshot, and that a key and a tree never disagree."""

import json
import os
import random
from dataclasses import replace

import pytest

from kmatrix.errors import InputError, MachineError
from kmatrix.matrix.source import Patch, Source
from kmatrix.sources import Fetcher, local_sources
from kmatrix.sources.local_files import LocalSnapshot, is_kept
from kmatrix.store import Store
from tests.support.git import Repo
from tests.support.workspace import write_files


@pytest.fixture
def source(tmp_path):
    write_files(tmp_path, {"src/lib/__init__.py": "old"})
    return Source("path", "src", tmp_path, "matrix.yaml:4")


def seen(tree):
    """Return each file's text, or a link's target after an arrow."""
    paths = {name: tree.path / name for name in tree.names()}
    return {
        name: f"-> {path.readlink()}" if path.is_symlink() else path.read_text()
        for name, path in paths.items()
    }


def test_a_tree_has_the_files_as_they_were_when_the_source_was_resolved(source, store, tmp_path):
    entry = Fetcher(store).resolve(source)
    write_files(tmp_path, {"src/lib/__init__.py": "new", "src/added": ""})
    assert seen(Fetcher(store).tree(source, entry)) == {"lib/__init__.py": "old"}


def test_a_folder_that_was_only_hashed_is_refused_once_it_has_changed(source, store, tmp_path):
    entry = local_sources.resolve_local(source, store, keep=False)
    assert not store.path("snapshots").exists()
    write_files(tmp_path, {"src/lib/__init__.py": "new"})
    with pytest.raises(MachineError, match="src changed while kmatrix was using it"):
        Fetcher(store).tree(source, entry)


@pytest.mark.parametrize("change", ["new", None])
def test_a_file_that_changes_before_it_is_copied_never_enters_the_store(store, tmp_path, change):
    write_files(tmp_path, {"a": "old"})
    snapshot = LocalSnapshot.take({"a": str(tmp_path / "a")})
    write_files(tmp_path, {"a": change})
    with pytest.raises(MachineError, match="a changed while"):
        snapshot.keep(store)
    assert not store.find("snapshots", snapshot.key)


def test_a_patch_is_applied_as_it_was_hashed(source, store, tmp_path):
    patch = "--- /dev/null\n+++ b/added\n@@ -0,0 +1 @@\n+{}\n"
    write_files(tmp_path, {"p": patch.format("first")})
    patched = replace(source, patches=(Patch(tmp_path / "p", "here"),))
    hashed = patched.patches[0].sha256
    write_files(tmp_path, {"p": patch.format("second")})
    assert seen(Fetcher(store).open(patched))["added"] == "first\n"
    assert patched.patches[0].sha256 == hashed


def test_snapshots_share_their_equal_files(source, store, tmp_path):
    first = Fetcher(store).open(source)
    write_files(tmp_path, {"src/added": ""})
    second = Fetcher(store).open(source)
    assert first.key != second.key
    assert (first.path / "lib/__init__.py").samefile(second.path / "lib/__init__.py")
    assert not (first.path / "lib/__init__.py").samefile(tmp_path / "src/lib/__init__.py")


def test_an_edit_inside_the_store_reaches_no_later_tree(source, store, tmp_path):
    def spoil():
        (Fetcher(store).open(source).path / "lib/__init__.py").write_text("bad")  # as long as "old"

    spoil()
    assert seen(Fetcher(store).open(source)) == {"lib/__init__.py": "old"}
    spoil()
    write_files(tmp_path, {"src/added": ""})
    assert seen(Fetcher(store).open(source))["lib/__init__.py"] == "old"


def test_an_engines_submodule_that_is_not_checked_out_stays_an_empty_folder(
    source, store, tmp_path
):
    write_files(tmp_path, {"src/.gitmodules": '[submodule "m"]\npath = lib/models\nurl = x\n'})
    (tmp_path / "src/lib/models").mkdir()
    tree = Fetcher(store).open(replace(source, is_engine=True))
    assert (tree.path / "lib/models").is_dir()
    assert is_kept(store, tree.path.name)


def test_a_link_that_leaves_the_folder_brings_in_what_it_leads_to(source, store, tmp_path):
    write_files(tmp_path, {"shared/a.py": "a", "shared/deep/b.py": "b"})
    links = {
        "folder": "../../shared",
        "file.py": tmp_path / "shared/a.py",
        "out_and_in.py": "../../src/lib/__init__.py",
        "inside.py": "__init__.py",
        "nowhere": "gone",
        "above": "../..",
        "of_the_image": "/usr/lib",
    }
    for name, target in links.items():
        (tmp_path / "src/lib" / name).symlink_to(target)
    (tmp_path / "shared/deep/circle").symlink_to("..")
    before = Fetcher(store).open(source)
    assert seen(before) == {
        "lib/__init__.py": "old",
        "lib/folder/a.py": "a",
        "lib/folder/deep/b.py": "b",
        "lib/file.py": "a",
        "lib/out_and_in.py": "old",
        "lib/inside.py": "-> __init__.py",
        "lib/nowhere": "-> gone",
        "lib/above": "-> ../..",
        "lib/of_the_image": "-> /usr/lib",
    }
    write_files(tmp_path, {"shared/deep/b.py": "changed"})
    assert Fetcher(store).open(source).key != before.key


def test_links_to_too_much_are_refused_before_anything_is_read(source, store, tmp_path):
    (tmp_path / "weights").touch()
    os.truncate(tmp_path / "weights", local_sources.MAX_LINKED_BYTES + 1)
    (tmp_path / "src/data").symlink_to("../weights")
    with pytest.raises(InputError, match=r"matrix.yaml:4: with .*src/data, .* over 4 GiB"):
        Fetcher(store).open(source)
    assert "data" not in seen(Fetcher(store).open(replace(source, is_engine=True)))


def test_an_engines_ignored_modules_are_read_and_hashed(source, store, tmp_path):
    Repo(tmp_path / "src").commit({".gitignore": "generated*\n", "setup.py": ""})
    ignored = ["lib/generated.py", "lib/generated/a.py", "lib/generated.so", "generated/b.py"]
    write_files(tmp_path / "src", dict.fromkeys(ignored, "1"))
    engine = replace(source, is_engine=True)
    before = Fetcher(store).open(engine)
    assert set(ignored) & set(seen(before)) == set(ignored[:2])
    assert not set(ignored) & set(seen(Fetcher(store).open(source)))
    write_files(tmp_path / "src", {"lib/generated.py": "2"})
    assert Fetcher(store).open(engine).key != before.key


def test_only_what_kmatrix_writes_is_left_out_of_the_matrixs_own_folder(tmp_path):
    ours = {"matrix.lock": json.dumps({"version": 1, "sources": {}}), "cache/logs/a.log": ""}
    theirs = {
        "matrix.yaml": "",
        "tuning.yaml": "",
        "tuning.lock": "3",
        "lib/a.yaml": "",
        "lib/a.lock": json.dumps({"version": 1}),
    }
    write_files(tmp_path, ours | theirs)
    tree = Fetcher(Store(tmp_path / "cache")).open(Source("path", ".", tmp_path, "here"))
    assert seen(tree) == theirs


@pytest.mark.parametrize("seed", range(10))
def test_two_trees_have_one_key_exactly_if_they_are_equal(source, store, tmp_path, seed):
    chance, trees = random.Random(seed), {}
    write_files(tmp_path, {"outside": "0"})
    for _ in range(25):
        path = tmp_path / chance.choice(["src/a", "src/b", "outside"])
        path.unlink(missing_ok=True)
        kind = chance.choice(["file", "link", "none"])
        if kind == "file":
            path.write_text(chance.choice("01"))
            path.chmod(chance.choice([0o600, 0o644, 0o755]))
        elif kind == "link":
            path.symlink_to(chance.choice(["a", "b", "../outside"]))
        tree = Fetcher(store).open(source)
        modes = {name: (tree.path / name).lstat().st_mode for name in tree.names()}
        state = json.dumps([seen(tree), modes], sort_keys=True)
        assert trees.setdefault(tree.key, state) == state
    assert len(set(trees.values())) == len(trees) > 1
