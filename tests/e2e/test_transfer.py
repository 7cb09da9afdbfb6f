"""Images between a registry and daemons with either image store."""

import io
import os
import shlex
import tarfile
import tempfile
import uuid
from pathlib import Path

import pytest

from kmatrix.daemon import Daemon, container, transfer
from kmatrix.errors import AbsentError, DeniedError, DownError
from kmatrix.registry import Repository
from tests.support import daemons, docker, gpus


@pytest.fixture(scope="module", params=["this", "containerd"])
def store_env(request):
    if request.param == "this":
        yield {}
        return
    with (
        tempfile.TemporaryDirectory(prefix="kmx") as name,
        daemons.current_docker(Path(name)) as env,
    ):
        yield env


@pytest.fixture
def daemon(store_env, secure, monkeypatch):
    for name, value in secure.login(store_env).items():
        monkeypatch.setenv(name, value)
    return Daemon.connect()


@pytest.fixture
def image(daemon, tmp_path):
    tag = f"kmatrix-test:{uuid.uuid4().hex}"
    with tarfile.open(tmp_path / "root.tar", "w") as root:
        (member := tarfile.TarInfo("unique")).size = len(tag)
        root.addfile(member, io.BytesIO(tag.encode()))
    docker.docker("import", tmp_path / "root.tar", tag)
    yield (made := daemon.require(tag))
    docker.docker("rmi", "--force", made.id, check=False)


def test_an_image_comes_back_from_the_registry_as_it_went(daemon, image, secure):
    repository, said = Repository.open(f"{secure.address}/round/trip"), []
    config = daemon.config_digest(image)
    digest = transfer.push(daemon, image, repository.at("one"), said.append)
    assert said and daemon.require(image.id).tags == image.tags
    assert repository.head("one").digest == digest
    assert repository.image(digest, daemon.cpu).config.digest == config

    docker.docker("rmi", "--force", image.id)
    pulled = transfer.pull(daemon, repository.at(digest), daemon.cpu, said.append)
    assert daemon.config_digest(pulled) == config


def test_absent_denied_and_down_are_told_apart(daemon, image, secure, monkeypatch, tmp_path):
    name = f"{secure.address}/denied:{uuid.uuid4().hex}"
    daemon.tag(image, name)  # a local copy must not pass for a pull
    with pytest.raises(AbsentError):
        transfer.pull(daemon, name, daemon.cpu, print)
    with monkeypatch.context() as anonymous:
        anonymous.setenv("DOCKER_CONFIG", str(tmp_path))
        # This daemon hides a denial on loopback behind its next try, so we can only hint at it.
        hidden = daemon.version.startswith("20.")
        with pytest.raises(DownError if hidden else DeniedError, match="login"):
            transfer.pull(daemon, name, daemon.cpu, print)
        with pytest.raises(DeniedError):
            transfer.push(daemon, image, name, print)
    assert daemon.image(name)
    secure.stop()
    try:
        with pytest.raises(DownError):
            transfer.pull(daemon, name, daemon.cpu, print)
        with pytest.raises(DownError):
            transfer.push(daemon, image, f"{name}-2", print)
    finally:
        secure.start()
    assert not daemon.image(f"{name}-2")


def test_a_daemon_behind_ssh_is_reached_as_the_docker_command_reaches_it(
    base, log, tmp_path, monkeypatch
):
    """This ssh runs the far side's command here."""
    near = shlex.quote(os.environ.get("DOCKER_HOST", ""))
    gpus.program(tmp_path, "ssh", f"DOCKER_HOST={near} exec docker system dial-stdio")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_HOST", "ssh://someone@127.0.0.1")
    daemon, command = Daemon.connect(), ["sh", "-c", "head -n1; cat /lent"]
    with container.run(daemon, base["image"], command, {"/lent": b"file\n"}, log, 60) as running:
        running.send(b"input")
        assert [running.read() for _ in range(3)] == [b"input", b"file", None]
    assert daemon.data_folder is None
