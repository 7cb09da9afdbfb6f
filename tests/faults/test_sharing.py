"""Several runs on one store, `clean` among them."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kmatrix.build import clean as cleaning
from kmatrix.errors import MachineError
from kmatrix.store import Store
from tests.faults.parts import hear_ctrl_c, small_disk
from tests.faults.scene import Scene
from tests.support.git import Repo
from tests.support.servers import wait_until
from tests.support.workspace import ROOT, write_files

pytestmark = pytest.mark.heavy

HOLDER = """\
import pathlib, sys, kmatrix.store
with kmatrix.store.Store(pathlib.Path(sys.argv[1])).scratch() as folder:
    (folder / "secret").write_text("x")
    print(folder, flush=True)
    sys.stdin.read()
"""


def clean(store):
    return cleaning.clean(Store(store.root), None, keep_verified=False, dry_run=False)


def open_locks(pid):
    with contextlib.suppress(OSError):
        return sum(
            each.readlink().parent.name == "locks" for each in Path(f"/proc/{pid}/fd").iterdir()
        )
    return 0


@pytest.mark.slow
def test_runs_at_once_build_once_and_a_waiting_one_hears_ctrl_c(tmp_path, own, base, index):
    with Scene(tmp_path, own, base, index) as scene:
        assert scene.start("wheel")
        options = {"stdout": subprocess.PIPE, "preexec_fn": hear_ctrl_c}
        second, third = (scene.workspace.start("build", "--json", **options) for _ in range(2))
        for run in (second, third):
            scene.enter_context(run)
            scene.callback(run.kill)
            wait_until(lambda run=run: open_locks(run.pid) > 1, "it to wait for the first")
        third.send_signal(signal.SIGINT)
        assert third.wait(60) == 130
        refused = scene.workspace.run("clean")
        assert (refused.status, "another kmatrix is using the store" in refused.err) == (3, True)

        first, other = scene.finish().cell, json.loads(second.communicate(timeout=300)[0])["cells"]
        assert (first["status"], first["rebuilt"]) == ("cpu-verified", True)
        assert [(each["status"], each["rebuilt"]) for each in other] == [("cpu-verified", False)]
        assert len(list(scene.store.root.glob("records/*/imports.*"))) == 1
        scene.assert_sound()


def test_runs_that_lock_at_once_keep_each_others_entries(workspace, git_host):
    repo = Repo(git_host[0] / "lib")
    commits = {name: repo.commit({"a": name}) for name in "abc"}
    pins = {name: {"git": f"{git_host[1]}/lib", "commit": sha} for name, sha in commits.items()}
    base = {"platform": "rocm", "image": f"a@sha256:{'0' * 64}", "archs": "gfx942"}
    workspace.matrix(pins, {"b": base})
    runs = [workspace.start("lock", f"tiny-{name}-b") for name in pins]
    assert [run.wait(300) for run in runs] == [0, 0, 0]
    assert {name[-1]: each["commit"] for name, each in workspace.lock["sources"].items()} == commits


def test_a_killed_runs_scratch_is_swept_and_a_live_runs_is_not(store):
    command, pipe = [sys.executable, "-c", HOLDER, store.root], subprocess.PIPE
    options = {"stdin": pipe, "stdout": pipe, "env": os.environ | {"PYTHONPATH": f"{ROOT}/tools"}}
    write_files(store.root, {"tmp/mine/notes": "the user's"})
    with subprocess.Popen(command, **options) as dead, subprocess.Popen(command, **options) as live:
        left, used = (Path(os.fsdecode(run.stdout.readline().strip())) for run in (dead, live))
        dead.kill()
        dead.wait()
        assert left.stat().st_mode & 0o077 == 0
        with store.lock("anything"):
            assert (left.exists(), (used / "secret").exists()) == (False, True)
    assert [path.name for path in store.path("tmp").iterdir()] == ["mine"]


def test_a_folder_is_flushed_before_it_gets_its_name(store, monkeypatch):
    named, fsync = {}, os.fsync

    def watched(file):
        named[Path(f"/proc/self/fd/{file}").readlink().name] = store.path("wheels", "key").exists()
        fsync(file)

    monkeypatch.setattr(os, "fsync", watched)
    store.ensure("wheels", "key", lambda folder: write_files(folder, {"inner/a.whl": ""}))
    [size_note] = [name for name in named if name.startswith(".key.")]
    assert named == {"staged": False, "inner": False, "a.whl": False, size_note: False}


def test_clean_refuses_beside_a_run_and_then_frees_a_full_store(store):
    with small_disk(store.root) as disk:
        run = Store(store.root)
        tree = run.ensure("trees", "key", lambda folder: write_files(folder, {"a": "x" * 9999}))
        with pytest.raises(MachineError, match="another kmatrix is using the store"):
            clean(store)
        assert tree.exists()
        del run
        size_note = store.path("sizes", "trees", "key").stat().st_size
        disk.fill()
        assert (clean(store).store_bytes, tree.exists()) == (9999 + size_note, False)


def test_a_clean_that_is_stopped_leaves_no_half_of_a_tree(store, monkeypatch):
    def fill(folder):
        write_files(folder, {"a": "", "b": ""})

    def stopped(folder):
        for file in folder.rglob("a"):
            file.unlink()
            raise KeyboardInterrupt

    Store(store.root).ensure("trees", "key", fill)
    monkeypatch.setattr(cleaning, "remove_folder", stopped)
    with pytest.raises(KeyboardInterrupt):
        clean(store)
    assert sorted(path.name for path in store.ensure("trees", "key", fill).iterdir()) == ["a", "b"]
