"""The snapshot of a user's build context holds what Docker would read, and the key covers it."""

import random
from types import SimpleNamespace

import pytest

from kmatrix.daemon import Build
from kmatrix.errors import MachineError
from kmatrix.images.user_context import IgnoreFile, UserContext
from kmatrix.sources import folder
from tests.support.git import Repo
from tests.support.workspace import write_files


def take(root, *sources, ignored=""):
    return UserContext.take(root, sources, IgnoreFile(ignored), skip=lambda path: False)


def test_a_file_that_git_ignores_counts_and_one_that_docker_ignores_does_not(tmp_path):
    Repo(tmp_path).commit({".gitignore": "dist/\n"})
    write_files(tmp_path, {"dist/a.whl": "1", "dist/a.log": "1"})
    before = take(tmp_path, "dist", ignored="**/*.log").key
    write_files(tmp_path, {"dist/a.log": "2"})
    assert take(tmp_path, "dist", ignored="**/*.log").key == before
    write_files(tmp_path, {"dist/a.whl": "2"})
    assert take(tmp_path, "dist", ignored="**/*.log").key != before


@pytest.mark.parametrize("source", ["to_file", "to_folder/a", "absolute", "real/${NAME}"])
def test_a_file_that_is_reached_through_a_link_or_a_variable_counts(tmp_path, source):
    write_files(tmp_path, {"real/a": "1", "other": ""})
    for name, target in {"to_file": "real/a", "to_folder": "real", "absolute": "/to_file"}.items():
        (tmp_path / name).symlink_to(target)
    assert set(take(tmp_path, source).snapshot.files) == {"real/a"}


def test_a_private_files_mode_and_an_empty_folder_reach_the_build_and_the_key(tmp_path):
    root = tmp_path / "context"
    write_files(root, {"key": ""})
    keys = [take(root, ".").key]
    (root / "key").chmod(0o600)
    keys.append(take(root, ".").key)
    (root / "empty").mkdir()
    context = take(root, ".")
    context.copy_to(tmp_path / "copy")
    assert len({*keys, context.key}) == 3
    assert (tmp_path / "copy/key").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "copy/empty").is_dir()


def test_a_git_folder_is_copied_and_counts_by_its_commit(tmp_path):
    repo = Repo(tmp_path / "context")
    repo.commit({"a": "1"})
    before = take(repo.path, ".git")
    write_files(repo.path, {".git/FETCH_HEAD": "as after any fetch"})
    assert take(repo.path, ".git").key == before.key
    before.copy_to(tmp_path / "copy")
    assert (tmp_path / "copy/.git/HEAD").exists()
    repo.commit({"a": "2"})
    assert take(repo.path, ".git").key != before.key
    with pytest.raises(MachineError, match=r"\.git changed while"):
        before.copy_to(tmp_path / "late")


NAMES = ["a.py", "A.py", "b.txt", "x/a.py", "x/b.txt", "x/y/a.py", "x/y/c", "xy/a.py", "z/x/b.txt"]
PATTERNS = ["*.py", "**/*.py", "x", "x/", "/x/y", "x/*", "*/b.txt", "?.txt", "[ab].*", "**/c", "x*"]


@pytest.mark.docker
@pytest.mark.parametrize("seed", range(12))
def test_the_snapshot_has_the_files_that_docker_itself_takes(tmp_path, seed):
    chance, root = random.Random(seed), tmp_path / f"context-{tmp_path.name}"
    rules = [chance.choice(["", "", "!"]) + chance.choice(PATTERNS) for _ in range(3)]
    ignored = "\n".join(["# a comment", *rules, ".dockerignore"])
    write_files(root, dict.fromkeys(NAMES, "") | {".dockerignore": ignored})
    write_files(tmp_path, {"Dockerfile": "FROM scratch\nCOPY . /\n"})
    build = Build(root, "amd64", dockerfile=tmp_path / "Dockerfile", output=tmp_path / "out")
    build.run(SimpleNamespace(write=print, path=None))
    by_docker = set(folder.walk(tmp_path / "out"))
    assert set(take(root, ".", ignored=ignored).snapshot.files) == by_docker, rules
