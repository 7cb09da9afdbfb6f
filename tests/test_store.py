"""A stored folder that has lost files is made again."""

import os

import pytest

from tests.support.workspace import write_files

FILES = {"a.whl": "wheel", "deep/b.py": "code"}


def fill(staged):
    write_files(staged, FILES)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 1)])
def test_a_folder_with_a_missing_or_cut_file_is_made_again(store, name, damage):
    folder = store.ensure("trees", "key", fill)
    assert store.find("trees", "key") == folder
    damage(folder / name)
    assert store.find("trees", "key") is None
    assert (store.ensure("trees", "key", fill) / name).read_text() == FILES[name]


def test_a_folder_of_an_earlier_release_counts_unless_it_is_empty(store):
    folder = store.folder("wheels", "key")
    assert store.find("wheels", "key") is None
    fill(folder)
    assert store.find("wheels", "key") == folder


def test_a_folder_that_grows_is_made_once(store):
    write_files(store.ensure("git", "key", fill, grows=True), {"more": ""})
    assert (store.ensure("git", "key", fill, grows=True) / "more").exists()
