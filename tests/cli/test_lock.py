"""`kmatrix lock`: what it refuses, repairs, keeps, and admits to not having checked."""

import json

import pytest

from kmatrix.images import origin
from kmatrix.matrix.cells import Matrix
from kmatrix.store import Store
from tests.support import servers
from tests.support.git import Repo
from tests.support.pinned import here

DIGEST = "sha256:" + "0" * 64
BASE = {"platform": "rocm", "image": f"example.invalid/base@{DIGEST}", "archs": "gfx942"}
BASES = {"b": BASE}


@pytest.fixture
def repo(workspace):
    """Return a repository that a pin can name as `git: upstream`."""
    return Repo(workspace.folder / "upstream")


def pin(**spec):
    return {"git": "upstream", **spec}


def commits(workspace):
    return {name: entry["commit"] for name, entry in workspace.lock["sources"].items()}


@pytest.mark.parametrize("flag", ["--repair", "--update"])
def test_a_bad_merge_stops_every_command_until_it_is_repaired(workspace, repo, flag):
    first, second = repo.commit({"a": "1"}), repo.commit({"a": "2"})
    workspace.matrix({"a": pin(commit=second[:8]), "z": pin(ref="main")}, BASES)
    assert here(workspace, "lock").status == 0
    merged = workspace.lock
    merged["sources"]["tiny/a"]["commit"] = first
    (workspace.folder / "matrix.lock").write_text(json.dumps(merged))
    for command in ("lock", "lock --check", "list", "report", "build --locked", "pins sync ."):
        ran = here(workspace, *command.split())
        assert (ran.status, f"is {first}, not {second[:8]}" in ran.err) == (2, True)

    assert here(workspace, "lock", flag, "no-such-cell").status == 2
    assert workspace.lock == merged
    third = repo.commit({"a": "3"})
    ran = here(workspace, "lock", flag)
    assert (ran.status, ran.out.startswith("dropped: matrix.lock:1: ")) == (0, True)
    branch = third if flag == "--update" else second
    assert commits(workspace) == {"tiny/a": second, "tiny/z": branch}


def test_an_annotated_tags_own_sha_is_no_contradiction(workspace, repo):
    commit = repo.commit(tag="v1")
    workspace.matrix({"a": pin(commit=repo.git("rev-parse", "v1"))}, BASES)
    assert [here(workspace, "lock", *flags).status for flags in ([], ["--check"])] == [0, 0]
    assert commits(workspace) == {"tiny/a": commit}


def test_an_excluded_cell_keeps_its_entry_and_a_removed_one_is_said_to_go(workspace, repo):
    first = repo.commit(tag="v1")
    pins = {"a": pin(ref="main"), "z": pin(ref="v1")}
    workspace.matrix(pins, BASES)
    here(workspace, "lock")
    workspace.matrix(pins, BASES, exclude=[{"cell": "tiny-a-b", "reason": "for now"}])
    assert here(workspace, "lock").out == "matrix.lock is up to date\n"
    assert commits(workspace) == {"tiny/a": first, "tiny/z": first}
    workspace.matrix({"z": pins["z"]}, BASES)
    assert here(workspace, "lock").out == "dropped: the source tiny/a\n"


def test_a_renamed_pin_keeps_its_commit_when_another_takes_its_name(workspace, repo):
    first = repo.commit()
    workspace.matrix({"a": pin(ref="main")}, BASES)
    here(workspace, "lock")
    second = repo.commit(tag="v2")
    workspace.matrix({"a": pin(ref="v2"), "z": pin(ref="main")}, BASES)
    here(workspace, "lock")
    assert commits(workspace) == {"tiny/a": second, "tiny/z": first}


def test_what_cannot_be_reached_is_never_up_to_date(workspace, repo):
    repo.commit(tag="v1")
    with servers.git_server(workspace.folder) as url:
        pins = {"a": {"git": f"{url}/upstream", "ref": "v1"}, "z": workspace.source("z")}
        workspace.matrix(pins, BASES)
        here(workspace, "lock")
    before = workspace.lock
    for flags, status in (([], 0), (["--check"], 3), (["--update"], 3)):
        ran = here(workspace, "lock", *flags)
        assert (ran.status, ran.out.split()[0], workspace.lock) == (status, "skipped:", before)


def test_a_tag_that_packages_only_keeps_from_being_checked_is_named(workspace, git_host):
    Repo(git_host[0] / "tiny").commit(tag="v1")
    workspace.matrix({"a": {"git": f"{git_host[1]}/tiny", "ref": "v1"}}, BASES)
    assert here(workspace, "lock", "--check", "--packages-only").status == 1
    here(workspace, "lock")
    ran = here(workspace, "lock", "--check", "--packages-only")
    assert (ran.status, ran.out.startswith("unchecked: whether the tag v1")) == (0, True)


@pytest.mark.parametrize("kind", ["local", "bootstrapped"])
def test_only_a_base_that_is_known_to_have_no_digest_is_excused(workspace, kind):
    def check(**more):
        workspace.matrix({"a": {"path": "."}}, {"b": BASE | {"image": "debian:13", **more}})
        ran = here(workspace, "lock", "--check", "--packages-only", "--json")
        assert "up to date" not in ran.err
        return ran.status, ran.json["missing"], len(ran.json["unchecked"])

    assert check(pip=["a"]) == (1, ["the digest of b", "the pip packages of b"], 0)
    base = Matrix.read(workspace.folder / "matrix.yaml").cells[0].base
    origin.remember(Store(workspace.folder / "store"), base, None, origin.Root(kind, "1"))
    assert check(pip=["a"]) == (1, ["the pip packages of b"], 1)
    assert check() == (0, [], 1)


@pytest.mark.parametrize("ref", ["v1", "stable", "tags/v1", "refs/tags/stable"])
@pytest.mark.parametrize("is_tag", [True, False])
def test_a_moved_tag_is_found_whatever_its_spelling_and_its_entry(workspace, repo, ref, is_tag):
    tag = ref.rpartition("/")[2]
    repo.commit(tag=tag)
    workspace.matrix({"a": pin(ref=ref)}, BASES)
    here(workspace, "lock")
    edited = workspace.lock
    edited["sources"]["tiny/a"]["tag"] = is_tag
    (workspace.folder / "matrix.lock").write_text(json.dumps(edited))
    assert here(workspace, "lock", "--check").status == 0
    moved = repo.commit(tag=tag)
    ran = here(workspace, "lock", "--check")
    assert (ran.status, f"has moved to {moved[:12]}" in ran.out) == (1, True)


@pytest.mark.parametrize(("ref", "offline"), [("main", 3), ("refs/heads/main", 0)])
def test_a_branch_may_move_once_it_is_known_to_be_one(workspace, repo, ref, offline):
    repo.commit()
    with servers.git_server(workspace.folder) as url:
        workspace.matrix({"a": {"git": f"{url}/upstream", "ref": ref}}, BASES)
        here(workspace, "lock")
        repo.commit()
        assert here(workspace, "lock", "--check").status == 0
    assert here(workspace, "lock", "--check").status == offline
