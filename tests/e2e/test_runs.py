"""What a run does and does not do again, and how it ends."""

import http.server
import re
import signal
import subprocess
import threading
import uuid

import pytest

from kmatrix.daemon import Daemon, container
from kmatrix.errors import MachineError
from kmatrix.images import probe
from kmatrix.images.stages import StageRunner
from kmatrix.probe_client.protocol import ask
from tests.support import docker, servers
from tests.support.git import Repo
from tests.support.workspace import tiny_source, write_files

WRONG = {"native.c": "int scale(int value, int factor) { return 0; }"}


def rebuilt(ran):
    return sorted(name for name, cell in ran.cells.items() if cell["rebuilt"])


def test_only_what_changed_is_built(workspace, base, git_host):
    folder, url = git_host
    repo = Repo(tiny_source(folder / "tiny"))
    one, two, bad = repo.commit(tag="v1.0"), repo.commit({"tiny/new.py": ""}), repo.commit(WRONG)
    bases = {"x": base, "y": base | {"archs": ["gfx950"]}}
    pins = {
        "one": {"git": f"{url}/tiny", "ref": "v1.0"},
        "two": {"git": f"{url}/tiny", "commit": two},
    }
    workspace.matrix(pins, bases)
    first = workspace.build()
    assert (first.status, len(rebuilt(first))) == (0, 4)
    assert f"the source of {url}/tiny@v1.0" in first.err.partition("will download:")[2]
    shared = docker.inspect(base["image"])["RootFS"]["Layers"]
    for cell in first.cells.values():
        assert docker.inspect(cell["tags"][0])["RootFS"]["Layers"][:-1] == shared

    second, events = docker.events_during(lambda: workspace.build("--locked"))
    assert (second.status, rebuilt(second), events) == (0, [], [])

    repo.git("tag", "--force", "v1.0", two)
    passing = docker.inspect("kmatrix:tiny-two-x")["Id"]
    pins["two"]["commit"] = bad
    workspace.matrix(pins, bases)
    third = workspace.build()
    assert (third.status, rebuilt(third)) == (1, ["tiny-two-x", "tiny-two-y"])
    assert docker.inspect("kmatrix:tiny-two-x")["Id"] == passing
    assert f"the tag v1.0 has moved to {two[:12]}" in third.cells["tiny-one-x"]["notes"][0]
    assert workspace.lock["sources"]["tiny/one"]["commit"] == one

    workspace.matrix({"renamed": pins["one"]}, bases)
    fourth, events = docker.events_during(workspace.build)
    assert (fourth.status, rebuilt(fourth), set(events)) == (0, [], {"image:tag"})
    assert (
        docker.inspect("kmatrix:tiny-renamed-x")["Id"] == docker.inspect("kmatrix:tiny-one-x")["Id"]
    )


def test_verify_runs_the_checks_again_and_builds_nothing(workspace, base):
    workspace.matrix({"again": workspace.source("a")}, {"b": base})
    unbuilt = workspace.run("verify", "--json")
    assert (unbuilt.status, unbuilt.cell["status"]) == (3, "unbuilt")
    workspace.build()
    ran, events = docker.events_during(lambda: workspace.run("verify", "--json"))
    assert (ran.status, ran.cell["rebuilt"], events.count("container:start")) == (0, False, 5)
    assert len(list((workspace.folder / "store" / "records").glob("*/imports.*"))) == 2


def test_trying_a_pin_leaves_the_files_and_the_tag_alone(workspace, base):
    workspace.matrix({"tried": workspace.source("a"), "other": workspace.source("b")}, {"b": base})
    repo = Repo(tiny_source(workspace.folder / "fork"))
    repo.commit(tag="v5.0")
    before = (workspace.folder / "matrix.yaml").read_text()
    cell = workspace.build("--pin", f"tried=git+file://{repo.path}@main").cell
    assert (cell["id"], cell["status"]) == ("tiny-tried-b", "cpu-verified")
    assert cell["wheel"].endswith("tiny-5.0-py3-none-any.whl")
    assert docker.inspect("kmatrix:tiny-tried-b") is None
    assert (workspace.folder / "matrix.yaml").read_text() == before
    assert not (workspace.folder / "matrix.lock").exists()


def test_exit_statuses(workspace, base, git_host):
    folder, url = git_host
    Repo(folder / "tiny").commit()
    pins = {
        "here": workspace.source("a"),
        "away": {"git": f"git://127.0.0.1:{servers.free_port()}/tiny", "ref": "main"},
        "typo": {"git": f"{url}/tiny", "commit": "f" * 40},
    }
    far = base | {"image": f"127.0.0.1:{servers.free_port()}/base:1"}
    workspace.matrix(pins, {"b": base, "arm": base | {"cpu": "arm64"}, "far": far})
    ran = workspace.build("tiny-here-*", "tiny-away-b")
    assert ran.status == 0
    assert "cannot be reached" in ran.cells["tiny-away-b"]["reason"]
    assert "cannot be reached" in ran.cells["tiny-here-far"]["reason"]
    assert "--emulate" in ran.cells["tiny-here-arm"]["reason"]
    assert workspace.run("list", "--json", "tiny-away-b").cell["status"] == "skipped"
    assert workspace.build("tiny-here-b", "tiny-away-b", "--strict").status == 3
    assert workspace.build("tiny-away-b").status == 3
    ran = workspace.build("tiny-here-b", "tiny-typo-b")
    assert (ran.status, ran.cells["tiny-here-b"]["status"]) == (2, "cpu-verified")


def test_a_base_that_fails_says_why_once_for_all_its_cells(workspace, base):
    broken = base | {"run": ["echo 'error: no such toolkit' >&2; exit 1"]}
    workspace.matrix({"a": workspace.source("a"), "b": workspace.source("b")}, {"broken": broken})
    ran = workspace.build()
    assert ran.status == 1
    assert all("error: no such toolkit" in cell["reason"] for cell in ran.cells.values())
    assert ran.err.count(": running the base's commands\n") == 1


def test_a_full_disk_is_no_verdict(workspace, base):
    workspace.matrix(
        {"full": workspace.source("a", {"extra.sh": "cp native.c /dev/full"})}, {"b": base}
    )
    ran = workspace.build()
    assert (ran.status, ran.cell["status"]) == (3, "unbuilt")
    assert "the disk is full" in ran.cell["reason"]
    assert workspace.run("list", "--json").cell["status"] == "unbuilt"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_container_and_no_verdict(workspace, base, number):
    hang = {"tiny/ops.py": "+def compile_kernel(arch): __import__('time').sleep(3600)"}
    workspace.matrix({"stopped": workspace.source("a", hang)}, {"b": base})
    recipe = workspace.folder / "docker/libraries/tiny/recipe.yaml"
    recipe.write_text(recipe.read_text().replace("compile: 15", "compile: 3600"))
    fingerprint = workspace.run("lock") and workspace.run("list", "--json").cell["fingerprint"]

    def containers():
        return docker.docker(
            "ps", "--all", "--quiet", f"--filter=label=kmatrix.fingerprint={fingerprint}"
        )

    def hear_ctrl_c():  # a job in the background starts with it ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def is_compiling():
        return any(
            "running kernel" in p.read_text() for p in workspace.folder.glob("store/logs/compile-*")
        )

    with workspace.start("build", stderr=subprocess.DEVNULL, preexec_fn=hear_ctrl_c) as child:
        try:
            servers.wait_until(is_compiling, "the compile check")
            assert containers()
            child.send_signal(number)
            assert child.wait(60) == (130 if number == signal.SIGINT else -9)
        finally:
            child.kill()
    servers.wait_until(lambda: not containers(), "the container to go")
    assert workspace.run("list", "--json").cell["status"] == "skipped"


def cached_wheel_steps():
    """With their contexts, and the copies that were made from them."""
    entries = Daemon.connect().api.df()["BuildCache"] or []
    ours = re.compile("wheel.sh|kmatrix-out|local source")
    return {e["ID"] for e in entries if ours.search(e["Description"]) and not e["InUse"]}


def test_clean_removes_what_this_store_made_and_nothing_else(workspace, base):
    workspace.matrix(
        {"kept": workspace.source("a"), "bad": workspace.source("b", WRONG)}, {"b": base}
    )
    cells = workspace.build().cells
    write_files(workspace.folder, {"store/downloads/notes.txt": "the user's"})
    before = docker.tags()
    good, bad = (set(cells[f"tiny-{name}-b"]["tags"]) for name in ("kept", "bad"))

    assert good | bad <= set(workspace.run("clean", "--dry-run", "--json").json["images"])
    assert docker.tags() == before
    cached = cached_wheel_steps()
    assert cached
    workspace.run("clean", "--keep-verified")
    assert before - docker.tags() == bad
    assert not cached & cached_wheel_steps()
    workspace.run("clean")
    assert {
        tag for tag in before - docker.tags() if not tag.startswith("kmatrix-base:")
    } == good | bad
    assert not (workspace.folder / "store" / "wheels").exists()
    assert (workspace.folder / "store/downloads/notes.txt").exists()
    assert {cell["status"] for cell in workspace.run("list", "--json").cells.values()} == {
        "unbuilt"
    }


def test_the_last_cell_runs_its_checks_side_by_side(workspace, base):
    away = base | {"image": "registry.invalid/vendor:1"}
    workspace.matrix({"last": workspace.source("a")}, {"away": away, "b": base})
    ran = workspace.build("--packages-only", "--jobs=2")
    assert [cell["status"] for cell in ran.cells.values()] == ["skipped", "cpu-verified"]
    assert "waiting for identity" in ran.err or "waiting for linkage" in ran.err


def test_two_bases_are_built_at_once(workspace, base):
    """Each one's command ends only when it has met the other's, at a server."""
    meeting = threading.Barrier(2)

    class Meet(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            meeting.wait(120)
            self.send_response(204)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", servers.free_port()), Meet) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{uuid.uuid4()}"
        ask = "python3 -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])'"
        bases = {name: base | {"run": [f"{ask} {url}/{name}"]} for name in "ab"}
        workspace.matrix({"meet": workspace.source("a")}, bases)
        ran = workspace.build("--jobs=2")
        server.shutdown()
    assert [cell["status"] for cell in ran.cells.values()] == ["cpu-verified"] * 2


def test_a_container_whose_input_stays_open_ends_unless_it_is_greeted(
    base, store, log, monkeypatch
):
    """As when a client is killed during the start, and Docker loses the close of the input."""
    stages = StageRunner(Daemon.connect(), store, packages_only=True)
    site = probe.Container(stages, stages.daemon.require(base["image"]))
    job = {"check": "inventory", "archs": [], "owns": [], "timeout": 300}
    assert ask(site, job, {}, log)["cases"][0]["status"] == "passed"

    monkeypatch.setattr(container.RunningContainer, "send", lambda *_: None)
    monkeypatch.setattr(probe, "HANDSHAKE_SECONDS", 1)
    with pytest.raises(MachineError, match="stopped from outside"):
        ask(site, job, {}, log)
    assert "no word from the host within 1 s" in log.path.read_text()
