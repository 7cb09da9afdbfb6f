"""Git servers and package indexes that hang, cut, lie or forget."""

import random
import socket
import threading
from urllib.parse import urlsplit

import pytest

from kmatrix.errors import BuildError, InputError, MachineError, UnreachableError
from kmatrix.host import process
from kmatrix.matrix.source import Patch, Source
from kmatrix.sources import Fetcher, git, releases
from tests.faults.parts import small_disk
from tests.support import servers
from tests.support.git import Repo

pytestmark = pytest.mark.heavy


@pytest.fixture
def repo(git_host):
    return Repo(git_host[0] / "lib")


@pytest.fixture
def gate(git_host):
    with servers.gate(urlsplit(git_host[1]).port) as made:
        yield made


@pytest.fixture
def pin(gate, tmp_path, monkeypatch):
    monkeypatch.setattr(git, "_hung", {})
    url = f"git://127.0.0.1:{gate.port}/lib"
    return lambda **spec: Source("git", url, tmp_path, "matrix.yaml:7", **spec)


def test_a_server_that_never_answers_is_waited_for_once(repo, pin, gate, store, monkeypatch):
    repo.commit(tag="v1")
    monkeypatch.setattr(git, "_ANSWER_SECONDS", 1)
    gate.hold(b"git-upload-pack")
    for ref in ("main", "v1"):
        with pytest.raises(UnreachableError, match="cannot be reached: no answer in 1 s"):
            Fetcher(store).resolve(pin(ref=ref))
    assert gate.connections == 1


@pytest.mark.parametrize("sending", ["history", "files"])
def test_a_server_that_stalls_halfway_is_given_up_on(repo, pin, gate, store, monkeypatch, sending):
    source, fetcher = pin(commit=repo.commit({"a": "1"})), Fetcher(store)
    entry = fetcher.resolve(source) if sending == "files" else None
    with monkeypatch.context() as patched:
        patched.setattr(git, "_IDLE_SECONDS", 0.8)
        gate.hold(b"PACK")
        with pytest.raises(UnreachableError, match="cannot be reached: no answer"):
            fetcher.open(source, entry)
    assert not list(store.path("trees").glob("*"))
    gate.release()
    assert (fetcher.open(source, entry).path / "a").read_text() == "1"


def test_a_slow_child_is_not_taken_for_a_stalled_one():
    slow = ["sh", "-c", "for i in 1 2 3 4 5 6 7 8; do echo $i; sleep 0.1; done"]
    assert process.run(slow, timeout=60, idle=0.5).text.endswith("8")


def test_a_child_that_is_killed_has_given_no_answer():
    with pytest.raises(MachineError, match="sh was killed by SIGKILL"):
        process.run(["sh", "-c", "kill -KILL $$"], timeout=60)


def force_push(repo, start):
    repo.git("reset", "--hard", start)
    new = repo.commit({"a": "rewritten"})
    repo.git("reflog", "expire", "--expire=now", "--all")
    repo.git("gc", "--quiet", "--prune=now")
    return new


def test_a_force_push_changes_no_locked_commit_and_loses_no_stored_one(repo, pin, store):
    start, old = repo.commit({"a": "0"}), repo.commit({"a": "locked"})
    source, fetcher = pin(ref="main"), Fetcher(store)
    fetcher.tree(source, entry := fetcher.resolve(source))
    new = force_push(repo, start)
    assert (entry["commit"], fetcher.resolve(source)["commit"]) == (old, new)
    store.path("trees").rename(store.path("gone"))
    assert (fetcher.tree(source, entry).path / "a").read_text() == "locked"


@pytest.mark.parametrize("has_history", [False, True])
def test_a_commit_that_a_force_push_took_away_says_how_to_go_on(repo, pin, store, has_history):
    start, _ = repo.commit({"a": "0"}), repo.commit({"a": "locked"})
    source, fetcher = pin(ref="main"), Fetcher(store)
    entry = fetcher.resolve(source)
    force_push(repo, start)
    if not has_history:
        store.path("git").rename(store.path("gone"))
    with pytest.raises(InputError, match=r"(?s)matrix.yaml:7: .*force-push.*lock --update"):
        fetcher.tree(source, entry)


def test_what_a_killed_git_left_stops_nothing(repo, pin, store):
    fetcher = Fetcher(store)
    fetcher.resolve(pin(commit=repo.commit({"a": "1"})))
    new, folder = repo.commit({"a": "2"}), fetcher.repository(pin()).folder
    left = ["config.lock", "refs/heads/main.lock", f"refs/kmatrix/{new}.lock"]
    for name in (left := [*left, "objects/pack/tmp_pack_x"]):
        (folder / name).touch()
    assert (fetcher.open(pin(ref="main")).path / "a").read_text() == "2"
    assert not any((folder / name).exists() for name in left)


def test_wherever_the_disk_ends_git_says_so_and_later_goes_on(repo, pin, store):
    text = random.Random(0).randbytes(30_000).hex()
    source, outcomes = pin(commit=repo.commit({"a": text}, tag="v1")), set()
    with small_disk(store.root) as disk:
        for room in range(0, 200_000, 12_288):
            disk.empty()
            disk.fill(leave=room)
            try:
                Fetcher(store).open(source)
                outcomes.add("whole")
            except (MachineError, OSError) as error:
                assert not isinstance(error, UnreachableError)
                assert "the disk is full" in str(error) or "No space left" in str(error)
                outcomes.add("full")
            disk.free()
            assert (Fetcher(store).open(source).path / "a").read_text() == text
    assert outcomes == {"full", "whole"}


@pytest.mark.parametrize("kind", ["patch", "revert"])
def test_a_change_that_does_not_apply_has_a_log(repo, pin, store, tmp_path, kind):
    _, change = repo.commit({"a": "wanted\n"}), repo.commit({"a": "changed\n"})
    (patch := tmp_path / "p").write_text(repo.git("show") + "\n")
    spec = {"patches": (Patch(patch, "here"),)} if kind == "patch" else {"reverts": (change,)}
    with pytest.raises(BuildError) as caught:
        Fetcher(store).open(pin(commit=repo.commit({"a": "other\n"}), **spec))
    said = "while searching for:\nwanted" if kind == "patch" else "with conflicts"
    assert said in caught.value.log.read_text()


def test_a_download_that_is_cut_is_tried_again_and_never_kept(store, tmp_path):
    def cut(listening):
        for _ in range(3):
            with listening.accept()[0] as client:
                client.recv(4096)
                client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nPK")

    with socket.create_server(("127.0.0.1", 0)) as listening:
        threading.Thread(target=cut, args=[listening], daemon=True).start()
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/a-1-py3-none-any.whl"
        with pytest.raises(UnreachableError, match=r"cannot be downloaded: .*received 2 bytes"):
            Fetcher(store).resolve(Source("wheel", url, tmp_path, "here"))
    assert not store.path("downloads").exists()
    assert not list(store.path("tmp").iterdir())


@pytest.mark.parametrize("damage", [lambda whole: whole[:-30], lambda _: b"<html>Sign in"])
def test_with_no_hash_to_go_by_only_a_whole_wheel_is_locked(index, store, tmp_path, damage):
    path = index.add_wheel("unhashed", "1.0")
    path.write_bytes(damage(path.read_bytes()))
    source = Source("wheel", f"{index.url}/unhashed/{path.name}", tmp_path, "here")
    with pytest.raises(UnreachableError, match="is not a whole wheel"):
        releases.resolve_url(source, store)
    assert not store.path("downloads").exists()
