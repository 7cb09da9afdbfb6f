"""`pull` as a user with no checkout runs it, against a real registry."""

import json
import os
import shlex
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from kmatrix.catalog import catalogue
from kmatrix.registry import Manifest, Repository
from kmatrix.registry.manifest import OCI_MANIFEST
from tests.support import docker, sample_cards
from tests.support.publishing import write_catalogue

NO_DAEMON = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}


@pytest.fixture
def user(workspace, secure, monkeypatch):
    """A folder with no matrix. Its host has no GPU, unless a test gives it an nvidia-smi."""
    for name, value in (login := secure.login()).items():
        monkeypatch.setenv(name, value)
    workspace.env |= login | {"PATH": f"{workspace.folder}:{os.environ['PATH']}"}
    nvidia_smi(workspace, "")
    return workspace


def nvidia_smi(workspace, listing):
    (path := workspace.folder / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'\n")
    path.chmod(0o755)


@pytest.fixture
def repository(user, secure):
    """The catalogue of sample_cards.py, over images that have a config and no layer."""
    repository = Repository.open(f"{secure.address}/{uuid.uuid4().hex}", push=True)

    def published(cell, *arguments, **facts):
        raw = json.dumps({"cell": cell}).encode()
        config = repository.put_blob(raw, "application/vnd.oci.image.config.v1+json")
        value = {"schemaVersion": 2, "mediaType": OCI_MANIFEST, "config": config.to_json()}
        there = repository.put_manifest(Manifest.from_json(value | {"layers": []}), cell)
        return sample_cards.card(
            cell, *arguments, image=config.digest, manifest=there.digest, **facts
        )

    write_catalogue(repository, sample_cards.remote(published))
    user.env |= NO_DAEMON
    return repository


def choose(user, *arguments):
    return user.run("pull", "--dry-run", "--json", *arguments)


@pytest.mark.parametrize(
    ("flags", "expected", "devices"),
    [
        ("--gpu H100 --driver 580.65.06 --cpu amd64", "cu130", "--gpus=all"),
        ("--gpu GH200 --driver 580.65.06", "grace", "--gpus=all"),
        ("--gpu B200 --driver 595.45 --cpu amd64", "cu132", "--gpus=all"),
        ("--gpu MI300X --cpu amd64", "rocm", "--device=/dev/kfd"),
        ("--arch gfx950 --cpu amd64 --engine vllm", "rocm-vllm", "--device=/dev/dri"),
    ],
)
def test_flags_describe_another_machine(user, repository, flags, expected, devices):
    found = choose(user, repository.name, *flags.split()).json
    reference = repository.at(repository.head(expected).digest)
    assert (found["chosen"]["id"], found["chosen"]["reference"]) == (expected, reference)
    assert devices in found["run"].split() and found["run"].endswith(reference)
    assert len(found["others"]) == 7 and not found["pulled"]


def test_the_hosts_gpu_and_driver_are_found(user, repository):
    user.env["KMATRIX_REPOSITORY"] = repository.name
    nvidia_smi(user, "0, 9.0, 570.124.06, NVIDIA H100 80GB HBM3")
    ran = user.run("pull", "--dry-run", "--cpu=amd64")
    assert ran.status == 0 and "chose cu128-" in ran.out
    assert "CUDA 13.0 needs driver 580 or later, and this one is 570.124.06" in ran.out
    assert ran.out.splitlines()[-1].startswith("docker run --rm -it --gpus=all ")

    nvidia_smi(user, "0, 9.0, 520.61.05, NVIDIA H100 80GB HBM3")
    ran = choose(user, "--cpu=amd64")
    assert (ran.status, ran.json["chosen"]) == (3, None)
    assert ran.json["error"]["hint"] == "update the driver"


@pytest.mark.skipif(os.access("/dev/kfd", os.F_OK), reason="this host has an AMD GPU")
def test_with_no_gpu_nothing_is_guessed(user, repository):
    user.matrix(
        {"a": {"path": "."}},
        {"b": {"platform": "rocm", "image": "a", "archs": ["gfx942"]}},
        repository=repository.name,
    )
    ran = choose(user)
    assert ran.status == 3 and "no GPU" in ran.err and "--gpu none" in ran.err
    found = choose(user, "--cell=deb*", "--cpu=amd64").json
    assert found["chosen"]["toolchain"] and "--device" not in found["run"]


def test_old_tags_cost_no_request(user, repository, secure):
    def requests_with(count):
        manifest = repository.manifest("cu128")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: repository.put_manifest(manifest, f"old-{n}"), range(count)))
        assert sum(tag.startswith("old-") for tag in repository.tags()) == count
        secure.stop()  # so that its log is whole
        secure.start()
        before = len(secure.requests())
        assert choose(user, repository.name, "--gpu=MI300X", "--cpu=amd64").status == 0
        secure.stop()
        secure.start()
        return secure.requests()[before:]

    few, many = requests_with(10), requests_with(1000)
    assert few == many and len(many) == 4
    assert [path.split("/")[3] for _, path, _ in many[1:]] == ["manifests", "blobs", "manifests"]


def test_the_catalogue_is_not_taken_on_trust(user, repository):
    cards = {each.cell: each for each in catalogue.read(repository)}
    flags = (repository.name, "--gpu=MI300X", "--cpu=amd64")
    write_catalogue(
        repository, [replace(cards["rocm"], manifest=f"sha256:{'0' * 64}"), cards["rocm-vllm"]]
    )
    found = choose(user, *flags).json
    assert found["chosen"]["id"] == "rocm-vllm"
    assert found["others"][0]["reason"] == "the registry no longer has its image"
    write_catalogue(repository, [replace(cards["rocm"], manifest=cards["debian"].manifest)])
    ran = choose(user, *flags)
    assert ran.status == 3 and "is not the image that rocm's records are of" in ran.err


def test_each_mistake_and_fault_has_its_own_answer(user, repository, secure, tmp_path):
    def answer(*arguments):
        ran = user.run("pull", "--gpu=MI300X", "--cpu=amd64", *arguments)
        assert secure.password not in ran.err and secure.auth not in ran.err
        return f"{ran.status} {ran.err}"

    name = repository.name
    assert answer().startswith("2 error: there is no repository")
    assert answer(f"{name}-typo").startswith(f"2 error: {name}-typo has no catalogue")
    assert "did you mean 'aiter'" in answer(name, "--library=aitr")
    assert "there is vllm==0.35.0" in answer(name, "--engine=sglang")
    assert answer(name, "--packages-only").startswith("2 error: no image is pulled")
    assert answer(name).startswith("3 error: the Docker daemon cannot be reached")
    user.env["DOCKER_CONFIG"] = str(tmp_path)
    assert answer(name).startswith(f"3 error: access to {name} is denied with no login")
    secure.stop()
    try:
        assert answer(name).startswith(f"3 error: {secure.address} cannot be reached")
    finally:
        secure.start()


def test_a_published_cell_is_pulled_by_digest_and_its_run_line_works(user, base, secure, tmp_path):
    name = f"{secure.address}/tiny"
    user.matrix({"a": user.source("a")}, {"b": base}, repository=name)
    built = user.build().cell
    assert user.run("publish").status == 0
    (user.folder / "matrix.yaml").unlink()
    docker.docker("rmi", "--force", docker.inspect(built["tags"][0])["Id"])
    layers = Repository.open(name).manifest("tiny-a-b").layers

    assert user.run("pull", name, "--gpu=MI300X").status == 3  # its base is a toolchain
    before = len(secure.requests())
    assert choose(user, name, "--gpu=none").status == 0
    assert not any(e.digest in path for e in layers for _, path, _ in secure.requests()[before:])
    found = user.run("pull", name, "--gpu=none", "--json").json
    tag = f"{name}:tiny-a-b-{built['fingerprint']}"
    try:
        assert (
            found["pulled"] and found["chosen"]["reference"] in docker.inspect(tag)["RepoDigests"]
        )
        words = [each for each in shlex.split(found["run"])[2:] if each != "-it"]
        code = "import tiny; print(tiny.__name__)"
        assert docker.docker("run", "--network=none", *words, "python3", "-c", code) == "tiny"
    finally:
        docker.docker("rmi", tag, check=False)
