"""Manifests, tags and blobs in a real registry, with TLS and a password."""

import json
import os
import subprocess
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from kmatrix.errors import AbsentError, DeniedError, DownError, MachineError
from kmatrix.registry import Artifact, Descriptor, Layer, Manifest, Repository, digest_of
from kmatrix.registry.manifest import OCI_INDEX, OCI_MANIFEST
from tests.support.conda import program
from tests.support.publishing import first_file


@pytest.fixture
def repository(real):
    return Repository.open(f"{real.address}/tests/{uuid.uuid4().hex}", push=True)


def note(text):
    return Artifact("application/vnd.example", [Layer(text.encode(), "text/plain", "note.txt")])


def put_image(repository, cpu):
    raw = json.dumps({"architecture": cpu}).encode()
    config = repository.put_blob(raw, "application/vnd.oci.image.config.v1+json")
    value = {"schemaVersion": 2, "mediaType": OCI_MANIFEST, "config": config.to_json()}
    return repository.put_manifest(Manifest.from_json(value | {"layers": []}))


def put_index(repository, tag, *children):
    entries = [each.to_json() for each in children]
    value = {"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": entries}
    return repository.put_manifest(Manifest.from_json(value), tag)


def test_an_artifact_is_written_once_and_oras_reads_it(repository, real, tmp_path):
    assert repository.put_artifact(note("hello"), "one")
    before = len(real.requests())
    assert not repository.put_artifact(note("hello"), "one")
    assert {method for method, _, _ in real.requests()[before + 1 :]} <= {"HEAD"}
    assert first_file(repository, "one") == b"hello"
    command = [program("oras"), "pull", "--output", tmp_path, repository.at("one")]
    subprocess.run(command, env=os.environ | real.login(), check=True, timeout=60)
    assert (tmp_path / "note.txt").read_text() == "hello"


def test_a_tag_moves_with_the_digest_kept(repository):
    repository.put_artifact(note("a"), "first")
    spaced = json.dumps(note("a").manifest.content, indent=3).encode()
    repository.put_manifest(Manifest(spaced, OCI_MANIFEST), "first")
    repository.put_manifest(repository.manifest("first"), "second")
    assert repository.head("second") == Descriptor(OCI_MANIFEST, digest_of(spaced), len(spaced))
    assert repository.manifest(digest_of(spaced)).raw == spaced
    assert sorted(repository.tags()) == ["first", "second"]


def test_an_index_leads_to_the_cpus_image_and_never_to_an_attestation(repository):
    attestation = replace(
        put_image(repository, "unknown"),
        platform="linux/amd64",
        annotations={"vnd.docker.reference.type": "attestation-manifest"},
    )
    images = [replace(put_image(repository, c), platform=f"linux/{c}") for c in ("arm64", "amd64")]
    put_index(repository, "outer", put_index(repository, "inner", attestation, *images))
    for tag, cpu in [("inner", "amd64"), ("inner", "arm64"), ("outer", "amd64")]:
        assert repository.config(repository.image(tag, cpu)) == {"architecture": cpu}
    with pytest.raises(AbsentError, match="no image for riscv64"):
        repository.image("outer", "riscv64")


@pytest.mark.parametrize("size", [0, 24 << 20])
def test_a_file_goes_up_and_comes_down_without_being_held_in_memory(repository, tmp_path, size):
    sent = tmp_path / "sent"
    sent.write_bytes(os.urandom(size))
    tracemalloc.start()
    try:
        repository.download(repository.put_blob(sent, "application/zip"), tmp_path / "got")
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    assert (tmp_path / "got").read_bytes() == sent.read_bytes()


def test_threads_share_a_repository(repository):
    tags = [f"t{number}" for number in range(12)]
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lambda tag: repository.put_artifact(note(tag), tag), tags))
        assert list(pool.map(lambda tag: first_file(repository, tag).decode(), tags)) == tags


def test_absent_is_an_answer(repository):
    assert repository.head("x") is repository.find("x") is None
    assert list(repository.tags()) == [] and not repository.has_blob(digest_of(b"x"))
    with pytest.raises(AbsentError):
        repository.manifest("x")
    with pytest.raises(AbsentError):
        repository.blob(Descriptor.of(b"x", "text/plain"))


def questions(repository):
    yield lambda: repository.head("x")
    yield lambda: repository.find("x")
    yield lambda: list(repository.tags())
    yield lambda: repository.has_blob(digest_of(b"x"))
    yield lambda: repository.put_artifact(note("x"), "x")


@pytest.mark.parametrize("password", [None, "a-wrong-one"])
def test_denied_is_never_taken_for_absent(repository, real, home, log_in, password, waits):
    log_in(real.address, password) if password else (home / "config.json").unlink()
    for ask in questions(repository):
        with pytest.raises(DeniedError, match="the login from" if password else "no login") as no:
            ask()
        assert f"docker login {real.address}" in no.value.hint
    assert not waits


def test_down_is_never_taken_for_absent_and_passes(repository, real):
    repository.put_artifact(note("kept"), "x")
    real.stop()
    try:
        for ask in (*questions(repository), *questions(Repository.open(repository.name))):
            with pytest.raises(DownError, match="cannot be reached"):
                ask()
    finally:
        real.start()
    assert first_file(repository, "x") == b"kept"


def test_a_refusal_gives_the_registrys_words(repository):
    with pytest.raises(MachineError, match="MANIFEST_BLOB_UNKNOWN") as raised:
        repository.put_manifest(note("never uploaded").manifest, "x")
    assert type(raised.value) is MachineError
