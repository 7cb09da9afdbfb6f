"""The commands that need no daemon, run where there is none."""

import json
import os

import pytest

from kmatrix.store import Store
from tests.support import gpus
from tests.support.git import Repo
from tests.support.servers import free_port
from tests.support.workspace import ROOT, write_files

pytestmark = pytest.mark.heavy

DIGEST = "sha256:" + "0" * 64
BASES = {"b": {"platform": "rocm", "image": f"example.invalid/base@{DIGEST}", "archs": "gfx942"}}


@pytest.fixture(autouse=True)
def no_daemon(workspace):
    workspace.env["DOCKER_HOST"] = "unix:///nonexistent.sock"


@pytest.fixture
def upstream(git_host):
    return Repo(git_host[0] / "tiny"), f"{git_host[1]}/tiny"


def test_init_writes_a_matrix_that_lists_and_never_overwrites(workspace):
    assert workspace.run("list").status == 2
    assert workspace.run("init").status == 0
    listed = workspace.run("--json", "list", "--platform", "cuda")
    assert {"deepgemm-2.8.2-cuda13.0-debian", "vllm0.22-cuda13.0-debian"} <= set(listed.cells)
    assert {cell["status"] for cell in listed.cells.values()} == {"unbuilt"}
    (workspace.folder / "matrix.yaml").write_text("mine")
    assert workspace.run("init").status == 2
    assert (workspace.folder / "matrix.yaml").read_text() == "mine"


def test_the_shipped_lock_lacks_only_what_needs_a_git_host_or_a_registry(workspace):
    ran = workspace.run(
        "lock", "--check", "--json", "--packages-only", "-f", ROOT / "matrix.yaml", "*-debian"
    )
    assert ran.status == 1
    assert {line.rpartition(" ")[0] for line in ran.json["missing"]} == {"the digest of"}
    assert "://" not in json.dumps(json.loads((ROOT / "matrix.lock").read_text())["pip"])


@pytest.mark.parametrize(
    "arguments", [["list", "--nonsense"], ["bulid"], ["build", "--jobs=0"], ["list"]]
)
def test_bad_input_is_status_2_and_still_one_json_document(workspace, arguments):
    ran = workspace.run("--json", *arguments)
    assert ran.status == 2
    assert ran.json["error"]["message"] in ran.err


def test_no_daemon_is_status_3(workspace):
    workspace.matrix({"a": workspace.source("a")}, BASES)
    assert "daemon cannot be reached" in workspace.build().err
    assert workspace.build().status == 3
    workspace.env["PIP_NO_INDEX"] = "1"
    ran = workspace.run("doctor", "--json")
    found = {item["name"]: item["status"] for item in ran.json["checks"]}
    assert (ran.status, found["daemon"], found["git"], found["matrix"]) == (
        3,
        "missing",
        "ok",
        "ok",
    )


def test_a_moved_tag_is_reported_and_followed_only_on_update(workspace, upstream):
    repo, url = upstream
    first = repo.commit(tag="v1")
    workspace.matrix({"a": {"git": url, "ref": "v1"}}, BASES)
    assert workspace.run("lock", "--check").status == 1
    assert not (workspace.folder / "matrix.lock").exists()
    assert (workspace.run("lock").status, workspace.run("lock", "--check").status) == (0, 0)
    before = workspace.run("list", "--json").cell["fingerprint"]

    second = repo.commit(tag="v1")
    assert f"the tag v1 has moved to {second[:12]}" in workspace.run("lock").out
    assert workspace.run("lock", "--check").status == 1
    assert workspace.lock["sources"]["tiny/a"]["commit"] == first
    workspace.run("lock", "--update")
    assert workspace.lock["sources"]["tiny/a"]["commit"] == second
    assert workspace.run("list", "--json").cell["fingerprint"] not in (before, None)


def test_locking_nothing_because_nothing_answers_is_status_3(workspace):
    workspace.matrix({"a": {"git": f"git://127.0.0.1:{free_port()}/tiny", "ref": "v1"}}, BASES)
    ran = workspace.run("lock")
    assert (ran.status, "cannot be reached" in ran.out) == (3, True)


def test_editing_a_pin_resolves_it_again_and_renaming_it_does_not(workspace, upstream):
    repo, url = upstream
    first = repo.commit(tag="v1")
    workspace.matrix({"a": {"git": url, "ref": "main"}, "b": {"git": url, "ref": "v1"}}, BASES)
    workspace.run("lock")
    second = repo.commit(tag="v2")
    workspace.matrix({"new": {"git": url, "ref": "main"}, "b": {"git": url, "ref": "v2"}}, BASES)
    assert workspace.run("list", "--json", "tiny-b-b").cell["fingerprint"] is None
    workspace.run("lock")
    commits = {name: entry["commit"] for name, entry in workspace.lock["sources"].items()}
    assert commits == {"tiny/new": first, "tiny/b": second}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{\n<<<<<<< HEAD\n"version": 1}', "matrix.lock:2: not JSON"),
        ('{"version": 2}', "upgrade kmatrix"),
        (
            '{"version": 1, "sources": {"a": {"spec": {"git": "u"}, "commit": "--x"}}}',
            "'a' of sources is damaged",
        ),
    ],
)
def test_a_damaged_lock_is_named_and_left_as_it_is(workspace, text, said):
    workspace.matrix({"a": workspace.source("a")}, BASES)
    (workspace.folder / "matrix.lock").write_text(text)
    ran = workspace.run("lock")
    assert (ran.status, (workspace.folder / "matrix.lock").read_text()) == (2, text)
    assert said in ran.err


@pytest.fixture
def doctor(workspace):
    """Run `doctor`, and return its rows by name."""

    def run(*flags):
        workspace.env["PIP_NO_INDEX"] = "1"
        return {
            item["name"]: item for item in workspace.run("doctor", "--json", *flags).json["checks"]
        }

    return run


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"default": "tiny-gone-*"}, "default: no cell matches 'tiny-gone-*'"),
        ({"aliases": {"stable": "tiny-gone-b"}}, "no cell is 'tiny-gone-b'"),
    ],
)
def test_list_and_doctor_warn_of_a_name_that_matches_no_cell(workspace, doctor, more, said):
    workspace.matrix({"a": {"path": "."}}, BASES, **more)
    ran, item = workspace.run("list"), doctor()["matrix"]
    assert (ran.status, item["status"]) == (0, "warning")
    assert said in ran.err and said in item["detail"]


def test_doctor_counts_cells_and_warns_of_an_old_git(workspace, doctor, tmp_path):
    workspace.matrix({"a": {"path": "."}}, BASES)
    gpus.program(tmp_path / "bin", "git", "echo git version 2.9.5")
    workspace.env["PATH"] = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    found = doctor()
    assert found["matrix"]["detail"] == "1 cell in matrix.yaml"
    assert found["git"]["status"] == "warning"
    assert found["git"]["detail"] == "git version 2.9.5 is too old"


@pytest.mark.parametrize("command", ["doctor", "compare a:1 b:1", "verify --image=a:1"])
def test_a_matrix_that_is_named_must_be_there(workspace, command):
    workspace.env["PIP_NO_INDEX"] = "1"
    ran = workspace.run(*command.split(), "-f", "gone.yaml")
    assert ran.status and "gone.yaml: there is no such file" in ran.out + ran.err


@pytest.mark.parametrize("options", [[], ["--simulate=H100"]])
def test_verify_with_no_matrix_points_to_what_needs_none(workspace, options):
    ran = workspace.run("verify", *options)
    assert ran.status == 2 and "--image REF, --here" in ran.err
    assert "kmatrix init" not in ran.err


def test_list_gives_each_reason_once_and_whole_in_any_locale(workspace):
    pins = {"a": {"path": "caf\xe9/" + "long " * 30 + "end"}}
    pins["w"] = workspace.source("w") | {"warm": {"cache": "~nobody-here/c"}}
    gpus.as_cuda(workspace)
    base = BASES["b"] | {"platform": "cuda", "archs": "sm_90a"}
    workspace.matrix(pins, {"b": base, "c": base})
    workspace.env["PYTHONIOENCODING"] = "ascii"
    table, missing, warm = workspace.run("list").out.split("\n\n")
    assert len(table.splitlines()) == 5
    assert missing.startswith("tiny-a-b, tiny-a-c:\n  matrix.yaml:")
    assert f"caf\\xe9/{'long ' * 30}end\n    hint: a relative path" in missing
    assert "~nobody-here/c, which is not a folder with files" in warm


def test_clean_leaves_a_folder_that_the_user_has_linked_elsewhere(workspace, tmp_path):
    store = Store(workspace.folder / "store")
    (store.folder("trees") / "ours").touch()
    store.folder("logs").rmdir()
    write_files(tmp_path / "elsewhere", {"theirs.log": "kept"})
    store.path("logs").symlink_to(tmp_path / "elsewhere")
    assert workspace.run("clean", "--json").json["store_bytes"] == 0
    assert not store.path("trees").exists()
    assert (tmp_path / "elsewhere/theirs.log").read_text() == "kept"


def test_compare_writes_into_a_pipe_and_refuses_a_folder(workspace):
    result = {"id": "a", "status": "cpu-verified", "reason": "", "checks": []}
    (workspace.folder / "a.json").write_text(json.dumps({"cells": [result]}))
    ran = workspace.run("compare", "a.json", "a.json", "--markdown=/dev/stdout")
    assert (ran.status, "\n#### Checks\n" in ran.out) == (0, True)
    ran = workspace.run("compare", "a.json", "a.json", "--markdown=.")
    assert (ran.status, ran.out) == (2, "") and "is a folder" in ran.err


def test_list_loads_nothing_that_only_a_build_needs(workspace):
    workspace.env["PYTHONPROFILEIMPORTTIME"] = "1"
    lines = workspace.run("list", "-f", ROOT / "matrix.yaml").err.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "kmatrix.project.project" in loaded
    assert not loaded & {"docker", "jinja2", "packaging.requirements", "requests", "rich", "ssl"}
