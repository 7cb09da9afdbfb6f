"""Daemons that the tests cannot run, as the Engine API's changelog describes them."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import docker
import pytest

from kmatrix.daemon import Daemon, build_cache, client
from kmatrix.errors import MachineError
from kmatrix.images import roots
from kmatrix.images.origin import Root
from kmatrix.matrix.schema import Base
from tests.support import servers

DIGEST = "sha256:" + "a" * 64
CACHED = {"ID": "a", "Description": "kmatrix", "Type": "regular", "Size": 7, "InUse": False}


@pytest.fixture
def said(monkeypatch, tmp_path):
    """What the daemon answers, by path."""
    answers = {"/info": {}, "/version": {"ApiVersion": "1.54", "MinAPIVersion": "1.44"}}

    def answer(request):
        minor, path = re.fullmatch(r"(?:/v1\.(\d+))?(.*)", request.path).groups()
        if minor and f"1.{minor}" < answers["/version"]["MinAPIVersion"]:
            return 400, {}, b"client version is too old"
        if path == "/system/df":
            return 200, {}, json.dumps({"BuildCache": [CACHED]} if minor < "53" else {}).encode()
        return 200, {}, json.dumps(answers[path]).encode()

    with servers.answering(answer) as address:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://{address}")
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        yield answers


def test_docker_29_still_lists_its_build_cache(said):
    assert build_cache.prune(Daemon.connect(), dry_run=True) == 7


@pytest.mark.parametrize(
    ("oldest", "newest", "used"), [("1.12", "1.41", "1.41"), ("1.60", "1.70", "1.60")]
)
def test_the_api_version_is_one_that_the_daemon_takes(said, oldest, newest, used):
    said["/version"] = {"MinAPIVersion": oldest, "ApiVersion": newest}
    assert Daemon.connect().api.api_version == used


def test_an_old_daemon_is_refused(said):
    said["/version"] = {"Version": "19.03.15", "MinAPIVersion": "1.12", "ApiVersion": "1.40"}
    with pytest.raises(MachineError, match=r"19\.03\.15 is too old"):
        Daemon.connect()


@pytest.mark.parametrize("name", ["rocm/pytorch:1", "docker.io/rocm/pytorch:1"])
def test_a_pulled_image_is_the_registrys_however_it_is_named(said, name):
    pulled = f"rocm/pytorch@{DIGEST}"
    said[f"/images/{name}/json"] = {"Id": "sha256:1", "RootFS": {}, "RepoDigests": [pulled]}
    for each in (name, pulled.replace("@", "%40")):
        said[f"/distribution/{each}/json"] = {"Descriptor": {"digest": DIGEST}}
    stages = SimpleNamespace(daemon=Daemon.connect(), packages_only=False)
    base = Base.model_validate({"platform": "rocm", "archs": "gfx942", "image": name})
    assert roots.identify(stages, base, None) == Root("registry", DIGEST)


def test_the_systems_containerd_keeps_images_in_its_own_folder(tmp_path, monkeypatch):
    settings = tmp_path / "config.toml"
    monkeypatch.setattr(client, "_CONTAINERD_SETTINGS", settings)
    api = docker.APIClient(f"unix://{tmp_path}/unused", version="1.51")
    info = {"DockerRootDir": str(tmp_path / "data")}
    info |= {"Containerd": {"Address": "/run/containerd/containerd.sock"}}
    assert Daemon(api, info).data_folder == tmp_path / "data"
    info |= {"DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}
    assert Daemon(api, info).data_folder == Path("/var/lib/containerd")
    settings.write_text(f"root = '{tmp_path}/moved'")
    assert Daemon(api, info).data_folder == tmp_path / "moved"
