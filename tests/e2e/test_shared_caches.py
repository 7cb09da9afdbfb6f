"""Bumps on new runners, which get their caches from the repository."""

import json
import re
import shutil
import uuid
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from kmatrix.caches.published import parts_of
from kmatrix.registry import Repository
from tests.support import docker, servers
from tests.support.git import Repo
from tests.support.proxies import Exchange, Proxy, proxy
from tests.support.workspace import Workspace, checks, write_files

RECIPE = "version: 1\nplatform: rocm\nmodule: tiny\ncarried: {tiny/data: tiny/data}\n"
RECIPE += "required: [identity]\n"
# A compiler cache in four lines. The log shows what was compiled, and how many files were given.
BUILD = """#!/bin/sh -eu
kept=$KMATRIX_BUILD_CACHE/objects/$(sha256sum <native.c | cut -c -20)
mkdir -p "${kept%/*}"
[ -e "$kept" ] || { echo did compile; gcc -shared -fPIC native.c -o "$kept"; }
cp "$kept" tiny/libtiny.so
[ ! -e tiny/data/big.h ] || echo did pack
python3 make_wheel.py "$KMATRIX_OUT"
"""


@dataclass
class Site:
    home: Workspace
    storage: Path
    relay: Proxy
    repository: str

    def runner(self, folder, changes=None):
        """Return a checkout with a Python-only bump. Its store and its cache mount are empty."""
        ignored = shutil.ignore_patterns("store", "out")
        runner = Workspace(folder)
        shutil.copytree(self.home.folder, folder, ignore=ignored, dirs_exist_ok=True)
        shutil.rmtree(folder / "docker/libraries/tiny/checks")
        bump = {"tiny/ops.py": f"+# {uuid.uuid4().hex}"}
        write_files(folder / "sources/a", bump | (changes or {}))
        return runner

    @property
    def cache(self):
        """The only cache's manifest."""
        repo = Repository.open(self.repository)
        (tag,) = (tag for tag in repo.tags() if tag.startswith("cache-"))
        return repo.manifest(tag)

    def file_of(self, blob):
        name = blob.digest.removeprefix("sha256:")
        return self.storage / "docker/registry/v2/blobs/sha256" / name[:2] / name / "data"


def work(runner):
    """Return what the runner's build of the wheel did."""
    (log,) = (runner.folder / "store/logs").glob("wheel-*.log")
    return re.findall(r"(?m)\d did (\w+)$", log.read_text())


def read_only(asked):
    return asked.forward() if asked.method in ("GET", "HEAD") else (403, {}, b"")


@pytest.fixture(scope="module")
def site(tmp_path_factory, base):
    """A first runner has built and exported a cell, and a job with no Docker has published it."""
    folder = tmp_path_factory.mktemp("caches")
    with servers.registry(folder) as address, proxy(int(address.partition(":")[2])) as relay:
        home, repository = Workspace(folder / "home"), f"{relay.address}/kernels"
        recipe = home.folder / "docker/libraries/tiny"
        shutil.rmtree(recipe / "checks")
        write_files(recipe, {"recipe.yaml": RECIPE, "build.sh": BUILD, "warm.sh": None})
        pin = home.source("a", {"tiny/data/big.h": "1"})
        home.matrix({"a": pin}, {"b": base}, repository=repository)
        assert (home.build("--export=out").status, work(home)) == (0, ["compile", "pack"])
        assert {asked.method for asked in relay.seen} <= {"GET", "HEAD"}
        publisher = Workspace(folder / "publisher", {"DOCKER_HOST": f"unix://{folder}/absent"})
        done = publisher.run("publish", "--from", home.folder / "out", "--repository", repository)
        assert done.status == 0
        yield Site(home, folder, relay, repository)
        pulled = docker.docker("images", "--digests", "--format={{.Digest}}", repository).split()
        docker.docker("rmi", *(f"{repository}@{each}" for each in pulled), check=False)


def outcome(ran):
    """Return the files of a build's wheel, and its checks' cases."""
    with zipfile.ZipFile(ran.cell["wheel"]) as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist()}
    record = next(name for name in files if name.endswith("RECORD"))
    files[record] = sorted(files[record].split())
    found = checks(ran.cell).items()
    return files, {name: [(c["name"], c["status"]) for c in each["cases"]] for name, each in found}


def test_a_reader_reuses_the_work_and_with_damaged_caches_gets_the_same(site, tmp_path):
    site.relay.rule = read_only
    site.relay.seen.clear()
    reader = site.runner(tmp_path / "reader")
    reused = reader.build("--strict")
    assert (reused.status, work(reader), reused.cell["notes"]) == (0, [], [])
    assert "looking into the base" not in reused.err
    assert {asked.method for asked in site.relay.seen} <= {"GET", "HEAD"}
    before = site.cache.digest
    assert (reader.run("publish").status, site.cache.digest) == (3, before)
    site.relay.rule = Exchange.forward

    docker.docker("rmi", *reused.cell["tags"])
    unlucky = site.runner(tmp_path / "unlucky")
    shutil.copytree(reader.folder / "sources", unlucky.folder / "sources", dirs_exist_ok=True)
    parts = {part: site.file_of(blob) for part, blob in parts_of(site.cache).items()}
    whole = {path: path.read_bytes() for path in parts.values()}
    try:
        parts["build"].write_bytes(whole[parts["build"]][::-1])
        parts["carried"].unlink()
        clean = unlucky.build("--strict")
    finally:
        for path, content in whole.items():
            path.write_bytes(content)
    assert (clean.status, work(unlucky)) == (0, ["compile", "pack"])
    assert sorted(note.split("'")[1] for note in clean.cell["notes"]) == ["build", "carried"]
    assert outcome(clean) == outcome(reused)


@pytest.mark.slow
def test_publish_moves_the_caches_on_and_a_stale_export_does_not_move_them_back(site, tmp_path):
    changed = {"native.c": "+// changed", "tiny/data/big.h": "2"}
    first = site.runner(tmp_path / "first", changed)
    assert (first.build().status, work(first)) == (0, ["compile", "pack"])
    before = site.cache.digest
    planned = first.run("publish", "--json", "--dry-run").json["written"]
    assert any(tag.startswith("cache-") for tag in planned) and site.cache.digest == before
    assert first.run("publish").status == 0
    after = site.cache.digest
    assert first.run("publish", "--json").json["written"] == []
    assert first.run("publish", "--from", site.home.folder / "out").status == 0
    assert before != after == site.cache.digest

    second = site.runner(tmp_path / "second", changed)
    assert (second.build().status, work(second)) == (0, [])


@pytest.mark.slow
def test_the_caches_of_a_bump_are_published_once_the_pin_has_moved(site, base, tmp_path):
    runner = site.runner(tmp_path / "runner")
    upstream = Repo(runner.folder / "sources/a")
    upstream.commit(tag="v1.0")
    upstream.commit({"native.c": "+// bumped"}, tag="v1.1")
    pin = {"git": upstream.path.as_uri(), "ref": "v1.0"}
    runner.matrix({"bumped": pin}, {"b": base}, repository=site.repository)
    assert runner.run("lock").status == 0
    assert runner.run("bump", "tiny", "bumped", "v1.1").status == 0
    assert runner.build().status == 0
    planned = runner.run("publish", "--json", "--dry-run").json["written"]
    assert any(tag.startswith("cache-") for tag in planned)


@pytest.mark.slow
def test_a_folder_whose_wheel_is_gone_is_packed_anew(site, tmp_path):
    site.relay.rule = lambda asked: (404, {}, b"") if "/wheel-" in asked.path else asked.forward()
    try:
        runner = site.runner(tmp_path / "runner")
        assert (runner.build("--strict").status, "pack" in work(runner)) == (0, True)
    finally:
        site.relay.rule = Exchange.forward


@pytest.mark.parametrize("fault", ["a link", "other bytes"])
def test_an_export_with_a_bad_archive_is_published_without_its_caches(site, tmp_path, fault):
    out = shutil.copytree(site.home.folder / "out", tmp_path / "out", copy_function=shutil.copy)
    path = out / "cell-tiny-a-b.kmatrix.json"
    export = json.loads(path.read_text())
    export["card"] |= {"cell": "another"}
    path.write_text(json.dumps(export))
    blob = out / "blobs" / export["caches"]["archives"]["build"].removeprefix("sha256:")
    if fault == "a link":
        blob.symlink_to(blob.rename(tmp_path / "of-this-machine"))
    else:
        blob.write_text("damaged")
    ran = Workspace(tmp_path / "publisher").run(
        "publish", "--json", "--from", out, "--repository", site.repository
    )
    assert (ran.status, [tag for tag in ran.json["written"] if "cache" in tag]) == (0, [])
    assert "its caches were not published" in ran.cell["notes"][0]
