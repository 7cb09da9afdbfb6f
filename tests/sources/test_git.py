"""Git sources: refs, submodules, reverts, patches, and the user's own git settings."""

import hashlib
import itertools
import os
import random
import shutil
from pathlib import Path

import pytest

from kmatrix.errors import BuildError, InputError, MachineError, UnreachableError
from kmatrix.matrix.source import Patch, Source
from kmatrix.sources import Fetcher, folder, source_key
from kmatrix.sources.checkout import relative_url
from kmatrix.sources.history import GitHistory
from kmatrix.store import Store
from tests.support import conda
from tests.support.git import Repo
from tests.support.workspace import write_files

LINES = "".join(f"line {n}\n" for n in range(20))


@pytest.fixture
def repo(git_host):
    return Repo(git_host[0] / "lib")


@pytest.fixture
def pin(git_host, tmp_path):
    """Return a function that makes a source for `repo`, as its server offers it."""

    def make(patches=(), **spec):
        read = tuple(Patch(path, "matrix.yaml:7") for path in patches)
        return Source("git", f"{git_host[1]}/lib", tmp_path, "matrix.yaml:7", patches=read, **spec)

    return make


def contents(tree):
    return {name: (tree.path / name).read_text() for name in folder.walk(tree.path)}


def test_commits_tags_and_branches_share_one_repository(repo, pin, store):
    first, second = repo.commit({"a": "1"}, tag="v1.0"), repo.commit({"a": "2"})
    fetcher = Fetcher(store)
    assert fetcher.resolve(pin(ref="v1.0")) == {
        "commit": first,
        "describe": f"v1.0-0-g{first[:9]}",
        "reverts": [],
        "tag": True,
    }
    assert fetcher.resolve(pin(commit=second[:7]))["describe"] == f"v1.0-1-g{second[:9]}"
    assert contents(fetcher.open(pin(ref="main"))) == {"a": "2"}
    assert contents(fetcher.open(pin(commit=first))) == {"a": "1"}
    assert len(list(store.path("git").iterdir())) == 1


def test_nested_submodules_come_at_their_own_commits(repo, pin, store, git_host):
    inner, outer = Repo(git_host[0] / "inner"), Repo(git_host[0] / "outer")
    outer.link("deep", f"{git_host[1]}/inner", inner.commit({"i": "old"}))
    inner.commit({"i": "new"})
    repo.link("3rdparty/outer", "../outer", outer.commit({"o": "1"}))
    found = contents(Fetcher(store).open(pin(commit=repo.commit())))
    assert (found["3rdparty/outer/o"], found["3rdparty/outer/deep/i"]) == ("1", "old")


def test_a_remote_repository_cannot_name_a_local_submodule(repo, pin, store, tmp_path):
    private = Repo(tmp_path / "private")
    repo.link("sub", str(private.path), private.commit({"key": "1"}))
    with pytest.raises(InputError, match="submodule at the local path"):
        Fetcher(store).open(pin(commit=repo.commit()))


@pytest.mark.parametrize(
    ("parent", "relative", "expected"),
    [
        ("https://h/o/r", "../s.git", "https://h/o/s.git"),
        ("https://h/o/r/", "../../p/s", "https://h/p/s"),
        ("git@h:o/r", "../../p/s", "git@h:p/s"),
        ("/a/r", "./s", "/a/r/s"),
    ],
)
def test_relative_submodule_urls(parent, relative, expected):
    assert relative_url(parent, relative) == expected


def test_a_commit_on_no_branch_is_fetched_by_its_full_sha(repo, pin, store):
    base, proposed = repo.commit({"a": "1"}), repo.commit({"a": "proposed"})
    repo.git("update-ref", "refs/pull/1/head", proposed)
    repo.git("reset", "--hard", base)
    assert contents(Fetcher(store).open(pin(commit=proposed))) == {"a": "proposed"}


def test_an_ambiguous_short_sha_lists_the_commits(repo, pin, store):
    tree, seen = repo.git("rev-parse", f"{repo.commit()}^{{tree}}"), {}
    for number in itertools.count():
        body = f"tree {tree}\nauthor a <a@b> 0 +0000\ncommitter a <a@b> 0 +0000\n\n{number}\n"
        prefix = hashlib.sha1(f"commit {len(body)}\0{body}".encode()).hexdigest()[:4]
        if seen.setdefault(prefix, body) != body:
            break
    shas = [
        repo.git("hash-object", "-w", "-t", "commit", "--stdin", stdin=b)
        for b in (body, seen[prefix])
    ]
    for sha in shas:
        repo.git("branch", f"b{sha}", sha)
    with pytest.raises(
        InputError, match=f"matrix.yaml:7: the short SHA {prefix} is ambiguous"
    ) as caught:
        Fetcher(store).resolve(pin(commit=prefix))
    assert all(sha in caught.value.hint for sha in shas)


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"commit": "f" * 40}, "no commit"),
        ({"commit": "f" * 7}, "full SHA"),
        ({"ref": "v1.00"}, "mean 'v1.0'"),
    ],
)
def test_what_the_repository_lacks_is_bad_input(repo, pin, store, spec, said):
    repo.commit(tag="v1.0")
    with pytest.raises(InputError, match=f"(?s)matrix.yaml:7.*{said}"):
        Fetcher(store).resolve(pin(**spec))


def test_reverts_are_applied_or_passed_over(repo, pin, store):
    repo.commit({"a": LINES})
    bad = repo.commit({"a": LINES.replace("line 3\n", "bad\n")})
    head = repo.commit({"a": LINES.replace("line 3\n", "bad\n").replace("line 5\n", "good\n")})
    fetcher = Fetcher(store)
    tree = fetcher.open(pin(commit=head, reverts=(bad[:7],)))
    assert (contents(tree), tree.notes) == ({"a": LINES.replace("line 5\n", "good\n")}, ())

    clash = repo.commit({"a": LINES.replace("line 3\n", "worse\n")})
    with pytest.raises(BuildError, match="cannot be reverted"):
        fetcher.open(pin(commit=clash, reverts=(bad,)))
    mended = fetcher.open(pin(commit=repo.commit({"a": LINES}), reverts=(bad,)))
    assert "upstream has reverted it" in mended.notes[0]
    assert "does not hold it" in fetcher.open(pin(commit=bad, reverts=(clash,))).notes[0]


def test_patches_are_applied_or_passed_over(repo, pin, store, tmp_path):
    before, after = repo.commit({"a": LINES}), repo.commit({"a": "+fix"})
    (patch := tmp_path / "fix.patch").write_text(repo.git("format-patch", "-1", "--stdout") + "\n")
    fetcher = Fetcher(store)
    patched, held = (fetcher.open(pin(commit=sha, patches=(patch,))) for sha in (before, after))
    assert contents(patched) == contents(held) == {"a": LINES + "fix\n"}
    assert (patched.notes, held.notes) == (
        (),
        ("the patch fix.patch is passed over: upstream already holds it",),
    )
    assert contents(fetcher.open(pin(commit=before))) == {"a": LINES}
    with pytest.raises(BuildError, match=r"fix\.patch does not apply"):
        fetcher.open(pin(commit=repo.commit({"a": "other\n"}), patches=(patch,)))


def test_a_patch_cannot_leave_its_tree(repo, pin, store, tmp_path):
    (patch := tmp_path / "p").write_text("--- /dev/null\n+++ b/../../../out\n@@ -0,0 +1 @@\n+x\n")
    with pytest.raises(BuildError, match="invalid path"):
        Fetcher(store).open(pin(commit=repo.commit({"a": ""}), patches=(patch,)))


def test_the_users_settings_reach_the_host_and_do_not_change_files(
    repo, store, tmp_path, monkeypatch
):
    repo.commit({"a": "1\n"})
    settings = (
        f'[url "{repo.path}"]\ninsteadOf = https://git.invalid/lib\n[core]\nautocrlf = true\n'
    )
    (tmp_path / "gitconfig").write_text(settings)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    tree = Fetcher(store, packages_only=True).open(Source.parse("git+https://git.invalid/lib@main"))
    assert (tree.path / "a").read_bytes() == b"1\n"


def test_packages_only_contacts_no_host_and_uses_what_is_stored(repo, pin, store):
    source, offline = pin(commit=repo.commit({"a": "1"})), Fetcher(store, packages_only=True)
    with pytest.raises(UnreachableError, match="not contacted with --packages-only"):
        offline.open(source)
    Fetcher(store).open(source)
    assert contents(offline.open(source)) == {"a": "1"}


def test_a_checkout_is_hashed_without_what_git_ignores(tmp_path, store):
    checkout = Repo(tmp_path / "checkout")
    checkout.commit({".gitignore": "build/\n", "a": "1"})
    source = Source("path", "checkout", tmp_path, "here")

    def key():
        return source_key(source, Fetcher(store).resolve(source))

    first = key()
    write_files(checkout.path, {"build/out.o": ""})
    assert key() == first
    write_files(checkout.path, {"untracked.py": ""})
    assert key() != first
    Fetcher(store).open(source).copy_to(tmp_path / "copy")
    assert sorted(folder.walk(Path(tmp_path / "copy"))) == [".gitignore", "a", "untracked.py"]


def test_a_patch_is_not_skipped_because_a_similar_block_already_has_its_change(
    repo, pin, store, tmp_path
):
    def kernels(*sizes):
        return "".join(f"def k{n}():\n{LINES}block = {s}\n{LINES}" for n, s in enumerate(sizes))

    before = repo.commit({"a": kernels(128, 64)})
    repo.commit({"a": kernels(128, 128)})
    (patch := tmp_path / "p").write_text(repo.git("diff", before) + "\n")
    assert contents(Fetcher(store).open(pin(commit=before, patches=(patch,)))) == {
        "a": kernels(128, 128)
    }
    held = Fetcher(store).open(pin(commit=repo.commit({"a": kernels(64, 128)}), patches=(patch,)))
    assert (contents(held), len(held.notes)) == ({"a": kernels(64, 128)}, 1)


def test_a_series_is_passed_over_as_far_as_upstream_holds_it(repo, pin, store, tmp_path):
    commits = [repo.commit({"a": f"{number}\n"}) for number in range(4)]
    series = tuple(map(Path, repo.git("format-patch", "-3", f"-o{tmp_path}").splitlines()))
    for merged, commit in enumerate(commits):
        tree = Fetcher(store).open(pin(commit=commit, patches=series))
        assert (contents(tree), len(tree.notes)) == ({"a": "3\n"}, merged)


def test_a_tags_own_sha_gives_its_commit_and_a_tag_with_no_number_is_no_version(repo, pin, store):
    repo.commit()
    commit = repo.commit(tag="named")
    entry = Fetcher(store).resolve(pin(commit=repo.git("rev-parse", "named")))
    assert (entry["commit"], entry["describe"]) == (commit, f"0.0-2-g{commit[:9]}")


def test_a_folder_inside_a_checkout_leaves_out_what_git_ignores(tmp_path):
    checkout = Repo(tmp_path / "checkout")
    checkout.commit({".gitignore": "build/\n", "lib/a": "", "lib/m.yaml": "", "lib/uv.lock": ""})
    write_files(checkout.path, {"lib/build/stale": "", "build/src/b": ""})
    assert folder.files(checkout.path / "lib") == ["a", "m.yaml", "uv.lock"]
    assert folder.files(checkout.path / "build" / "src") == ["b"]


def states(tree):
    """Return the mode of each path in a tree, with a link's target or a file's bytes."""

    def content(path):
        if path.is_symlink():
            return path.readlink()
        return None if path.is_dir() else path.read_bytes()

    paths = tree.path.rglob("*")
    return {path.relative_to(tree.path): (path.lstat().st_mode, content(path)) for path in paths}


def change_a_path(root, chance):
    """Delete one of a few nested paths, or make it a link or a file, whatever is in its way."""
    name = Path(chance.choice(["a", "a/b", "a/b/c", "d", "d/é f"]))
    for parent in reversed(name.parents[:-1]):
        if (root / parent).is_symlink() or (root / parent).is_file():
            (root / parent).unlink()
    path = root / name
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = chance.choice(["gone", "link", 0o644, 0o755])
    if kind == "link":
        path.symlink_to("kept")
    elif kind != "gone":
        path.write_text(chance.choice(["x\n", "y\n"]))
        path.chmod(kind)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.heavy
def test_a_tree_made_from_the_last_one_equals_a_fresh_checkout(tmp_path, store, seed):
    chance, repo, inner = random.Random(seed), Repo(tmp_path / "lib"), Repo(tmp_path / "inner")
    repo.commit({"kept/big": "1\n"})
    inodes = set()
    for step in range(6):
        for _ in range(3):
            change_a_path(repo.path, chance)
        if step % 2:
            repo.link("sub", "../inner", inner.commit({f"i{step}": "1"}))
        commit = repo.commit({".gitattributes": "* text eol=crlf"} if step == 4 else None)
        source = Source("git", repo.path.as_uri(), tmp_path, "matrix.yaml:7", commit=commit)
        tree = Fetcher(store).open(source)
        assert states(tree) == states(Fetcher(Store(tmp_path / f"fresh{step}")).open(source))
        inodes.add((tree.path / "kept/big").stat().st_ino)
    assert len(inodes) == 2  # written once, and once more for the attributes


def test_a_tree_is_whole_although_the_last_one_lost_a_file(repo, pin, store):
    first = Fetcher(store).open(pin(commit=repo.commit({"a": "1", "b": "1", "c": "1"})))
    (first.path / "b").unlink()
    second = Fetcher(store).open(pin(commit=repo.commit({"c": "2"})))
    assert (contents(first), contents(second)) == (
        {"a": "1", "c": "1"},
        {"a": "1", "b": "1", "c": "2"},
    )


def test_the_users_defaults_change_neither_the_store_nor_what_applies(
    repo, pin, store, tmp_path, monkeypatch
):
    (settings := tmp_path / "gitconfig").write_text(
        "[init]\ndefaultObjectFormat = sha256\ndefaultRefFormat = reftable\n"
        "[protocol]\nversion = 0\n[apply]\nignoreWhitespace = change\n"
    )
    (patch := tmp_path / "p").write_text("--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n x  y\n-1\n+2\n")
    source = pin(commit=repo.commit({"a": "x y\n1\n"}))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    assert contents(Fetcher(store).open(source)) == {"a": "x y\n1\n"}
    assert not (Fetcher(store).repository(source).folder / "reftable").exists()
    with pytest.raises(BuildError, match="does not apply"):
        Fetcher(store).open(pin(commit=source.commit, patches=(patch,)))


def test_inside_a_git_hook_nothing_is_written_to_the_hooks_repository(
    repo, store, tmp_path, monkeypatch
):
    repo.commit({"a": "1"})
    theirs = Repo(tmp_path / "theirs").path / ".git"
    before = sorted(theirs.rglob("*"))
    for name in ("GIT_OBJECT_DIRECTORY", "GIT_QUARANTINE_PATH"):
        monkeypatch.setenv(name, str(theirs / "objects"))
    monkeypatch.setenv("GIT_COMMON_DIR", str(theirs))
    monkeypatch.setenv("GIT_NAMESPACE", "theirs")
    assert contents(Fetcher(store).open(Source.parse(f"git+{repo.path}@main"))) == {"a": "1"}
    assert sorted(theirs.rglob("*")) == before


def test_a_shallow_clone_is_read_as_far_as_it_goes(repo, store, tmp_path):
    commits = [repo.commit({"a": str(number)}) for number in range(3)]
    repo.git("clone", "--depth=2", f"file://{repo.path}", str(tmp_path / "shallow"))
    source, fetcher = Source.parse(f"git+{tmp_path}/shallow@main"), Fetcher(store)
    assert fetcher.resolve(source)["describe"] == f"0.0-2-g{commits[2][:9]}"
    assert contents(fetcher.open(source)) == {"a": "2"}
    repo.git("-C", str(tmp_path / "shallow"), "fetch", "--unshallow")
    history = GitHistory(fetcher.repository(source))
    assert history.first_parents(history.find("main~2").commit, commits[2]) == commits[1:]


def test_a_tree_is_that_of_a_clone_and_not_of_an_archive(repo, pin, store):
    files = {".gitattributes": "a export-ignore\nb export-subst\n", "a": "1", "b": "$Format:%H$"}
    repo.commit(files, tag="v\u20281")  # a line ends there for Python, and not for git
    assert contents(Fetcher(store).open(pin(ref="main"))) == files


def test_a_sha256_repository_is_refused_and_its_folder_is_not(store, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256")
    (repo := Repo(tmp_path / "lib")).commit({"a": "1"})
    with pytest.raises(InputError, match="is a SHA-256 repository"):
        Fetcher(store).resolve(Source.parse(f"git+file://{repo.path}@main"))
    Fetcher(store).open(Source.parse(str(repo.path))).copy_to(tmp_path / "copy")
    assert list(folder.walk(tmp_path / "copy")) == ["a"]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a folder away")
def test_another_users_repository_needs_safe_directory(store, tmp_path, monkeypatch):
    (repo := Repo(tmp_path / "lib")).commit({"a": "1"})
    os.chown(repo.path / ".git", 54321, 54321)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    source = Source.parse(f"git+file://{repo.path}@main")
    with pytest.raises(InputError, match=r"(?s)git refuses.*safe\.directory"):
        Fetcher(store).open(source)
    (tmp_path / "gitconfig").write_text("[safe]\ndirectory = *\n")
    assert contents(Fetcher(store).open(source)) == {"a": "1"}


@pytest.mark.slow
def test_a_git_that_is_too_old_is_blamed_for_what_it_cannot_do(repo, pin, store, monkeypatch):
    old = Path(conda.program("git", "git=2.30", on_path=False)).parent
    good, bad = repo.commit({"a": "1\n"}), repo.commit({"a": "2\n"})
    monkeypatch.setenv("PATH", f"{old}:{os.environ['PATH']}")
    assert contents(Fetcher(store).open(pin(commit=good))) == {"a": "1\n"}
    with pytest.raises(MachineError, match=r"git version 2\.30.* is too old"):
        Fetcher(store).open(pin(commit=bad, reverts=(bad,)))
