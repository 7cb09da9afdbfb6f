"""Images between a registry and daemons with either image store."""

import gzip
import io
import json
import os
import shlex
import tarfile
import tempfile
import uuid
from dataclasses import replace
from pathlib import Path

import pytest

from kmatrix.daemon import Daemon, build, container, content, dial, layers, transfer
from kmatrix.daemon.tars import read_tar
from kmatrix.errors import AbsentError, DeniedError, DownError, MachineError
from kmatrix.registry import Manifest, Repository, digest_of, upload
from kmatrix.registry.images import push_image
from kmatrix.registry.manifest import GZIP, IMAGE_CONFIG, OCI_INDEX, image_manifest
from tests.support import daemons, docker, gpus, proxies


@pytest.fixture(scope="module")
def containerd_env():
    with (
        tempfile.TemporaryDirectory(prefix="kmx") as name,
        daemons.current_docker(Path(name)) as env,
    ):
        yield env


def connect(env, secure, monkeypatch):
    for name, value in secure.login(env).items():
        monkeypatch.setenv(name, value)
    return Daemon.connect()


@pytest.fixture(params=["this", "containerd"])
def daemon(request, secure, monkeypatch):
    env = request.getfixturevalue("containerd_env") if request.param == "containerd" else {}
    return connect(env, secure, monkeypatch)


@pytest.fixture
def containerd(containerd_env, secure, monkeypatch):
    return connect(containerd_env, secure, monkeypatch)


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


def random_layer(size=100_000):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        member = tarfile.TarInfo(uuid.uuid4().hex)
        member.size = size
        archive.addfile(member, io.BytesIO(os.urandom(size)))
    return buffer.getvalue()


def put_vendor_image(address, tars, level=1):
    """Publish an image as vendors do, in an index of several CPUs. Return its name and config."""
    repository = Repository.open(f"{address}/vendor/{uuid.uuid4().hex}", push=True)
    blobs = [repository.put_blob(gzip.compress(tar, level), GZIP) for tar in tars]
    rootfs = {"type": "layers", "diff_ids": [digest_of(tar) for tar in tars]}
    entries = []
    for cpu in ("riscv64", Daemon.connect().cpu):
        settings = {"architecture": cpu, "os": "linux", "rootfs": rootfs, "config": {"User": "me"}}
        config = repository.put_blob(json.dumps(settings).encode(), IMAGE_CONFIG)
        manifest = repository.put_manifest(image_manifest(config, blobs))
        entries.append(replace(manifest, platform=f"linux/{cpu}").to_json())
    index = Manifest.from_json({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": entries})
    return repository.at(repository.put_manifest(index, "latest").digest), config.digest


@pytest.fixture
def relay(registry):
    with proxies.proxy(int(registry.rpartition(":")[2])) as running:
        yield running


def test_a_config_digest_is_read_without_the_layers_or_the_registry(containerd, relay, monkeypatch):
    name, config = put_vendor_image(relay.address, [random_layer(2_000_000)])
    image = transfer.pull(containerd, name, containerd.cpu, print)
    images_before, streamed = containerd.api.images(all=True), []
    relay.seen.clear()

    def read_and_count(chunks):
        streamed.extend(chunks)
        return read_tar(streamed)

    monkeypatch.setattr(content, "read_tar", read_and_count)
    assert containerd.config_digest(image) == config
    assert 0 < sum(map(len, streamed)) < 20_000 and not relay.seen
    assert len(containerd.api.images(all=True)) == len(images_before)


def test_a_daemon_that_lists_no_manifests_still_gives_the_config_digest(containerd, registry):
    name, config = put_vendor_image(registry, [random_layer()])
    image = transfer.pull(containerd, name, containerd.cpu, print)
    assert replace(containerd, api=dial.client("1.47")).config_digest(image) == config


@pytest.fixture
def incomplete(containerd, relay):
    """An image that Docker pulled after another with the same layer, compressed differently."""
    shared = random_layer()
    first, _ = put_vendor_image(relay.address, [shared, random_layer()], level=1)
    name, config = put_vendor_image(relay.address, [shared, random_layer()], level=9)
    docker.docker("pull", first)
    docker.docker("pull", name)
    if containerd.image(name).is_complete:
        pytest.skip("this Docker fetches every blob when it pulls")
    return name, config


def test_our_pull_fetches_the_blobs_that_docker_skipped(containerd, incomplete, log, tmp_path):
    name, config = incomplete
    build.pull(name, containerd.cpu, log)
    assert not containerd.tags("kmatrix-fetch:*")
    docker.docker("builder", "prune", "--all", "--force")  # of the test's own daemon
    image = containerd.require(name)
    assert (image.user, containerd.config_digest(image)) == ("me", config)
    saved = layers.save(containerd, {config: image}, tmp_path, {})
    assert len(saved) == 2
    for diff_id, layer in saved.items():
        assert digest_of(gzip.decompress((tmp_path / layer.digest[7:]).read_bytes())) == diff_id


def test_an_image_that_lacks_blobs_is_not_verified_without_its_labels(incomplete, workspace):
    ran = workspace.run("verify", "--image", incomplete[0])
    assert ran.status == 3 and "lacks layer blobs" in ran.err


def test_blobs_that_stay_missing_stop_an_export_and_a_push(
    containerd, incomplete, relay, store, tmp_path
):
    name, config = incomplete
    relay.rule = lambda each: (404, {}, b"") if "/blobs/" in each.path else each.forward()
    image = transfer.pull(containerd, name, containerd.cpu, print)  # it can still be run
    assert containerd.config_digest(image) == config
    repository = Repository.open(f"{relay.address}/target", push=True)
    with pytest.raises(MachineError, match="lacks layer blobs") as raised:
        layers.save(containerd, {config: image}, tmp_path / "blobs", {})
    with pytest.raises(MachineError, match="lacks layer blobs"):
        push_image(containerd, image, repository, "one", {}, store, print)
    assert not (tmp_path / "blobs").exists() and not repository.head("one")

    relay.rule = proxies.Exchange.forward
    docker.docker(*raised.value.hint.split("`")[1].split()[1:])
    assert transfer.pull(containerd, name, containerd.cpu, print).is_complete


def test_an_image_goes_in_chunks_when_the_registry_cuts_dockers_push(
    daemon, relay, store, tmp_path, monkeypatch
):
    monkeypatch.setattr(upload, "LARGEST_CHUNK", 20_000)
    tag = f"kmatrix-test:{uuid.uuid4().hex}"
    (tmp_path / "root.tar").write_bytes(random_layer())
    docker.docker("import", tmp_path / "root.tar", tag)
    image = daemon.require(tag)
    config = daemon.config_digest(image)
    relay.rule = proxies.cutting_above(30_000)
    repository = Repository.open(f"{relay.address}/slow/{uuid.uuid4().hex}", push=True)
    digest = push_image(daemon, image, repository, "one", {}, store, print)
    assert 20_000 in relay.sizes("PATCH") and repository.head("one").digest == digest
    assert daemon.require(tag).tags == image.tags

    docker.docker("rmi", tag)
    pulled = transfer.pull(daemon, repository.at(digest), daemon.cpu, print)
    docker.docker("tag", pulled.id, tag)
    assert (daemon.config_digest(pulled), pulled.layers) == (config, image.layers)
    docker.docker("rmi", "--force", pulled.id)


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
