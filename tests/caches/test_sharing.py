"""The store's entries on their way from one machine to another, through a real registry."""

import base64
import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import pytest

from kmatrix.caches import archive, packing, published
from kmatrix.caches.notes import CacheNotes
from kmatrix.caches.reader import CacheReader
from kmatrix.catalog import tags
from kmatrix.catalog.published import PublishedRepository
from kmatrix.host import retry
from kmatrix.images.stages import StageRunner
from kmatrix.matrix.cells import Cell, Matrix
from kmatrix.probe_client.kernel_store import KernelStore
from kmatrix.registry import Manifest, Repository
from kmatrix.store import Store, digest
from tests.support import servers, stacks
from tests.support.proxies import proxy
from tests.support.workspace import Workspace

STACK, OWN = "tiny-stack-cuda", "tiny_cuda-a-cuda"
WARM, OTHER_MODEL = f"{STACK}-tiny-H100", f"{STACK}-other-H100"


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with servers.registry(folder) as address:
        yield folder, address


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("matrix"))
    stacks.write_stack(workspace, {"image": "b"}, models={"tiny": {}, "other": {}})
    return {cell.id: cell for cell in Matrix.read(workspace.folder / "matrix.yaml").cells}


@dataclass
class Run:
    """One run of a cell on a machine. A kernel's content is its own name."""

    store: Store
    repository: str
    cell: Cell

    def __post_init__(self):
        self.notes = CacheNotes(self.store, self.repository, self.cell)
        stages = StageRunner(mock.Mock(info={"ID": "none"}), self.store, packages_only=False)
        remote = PublishedRepository.open(self.repository)
        self.reader = CacheReader(stages, self.notes, lambda: remote, mock.Mock())
        self.kernels = KernelStore(self.reader.stages.store, mock.Mock())

    def compile(self, *names):
        for name in names:
            self.kernels.reply(f"put {digest(name)} ".encode() + base64.b64encode(name.encode()))
        return self

    def finds(self, *names):
        replies = [self.kernels.reply(f"get {digest(name)}".encode()) for name in names]
        return [base64.b64decode(reply).decode() for reply in replies if reply]

    def publish(self, fingerprint="1", created="2026-01-01"):
        self.reader.note_use(fingerprint)
        remote = PublishedRepository(Repository.open(self.repository, push=True))
        with self.store.scratch() as folder:
            packed = packing.pack(self.notes, fingerprint, remote, folder, mock.Mock())
            if packed:
                published.put(remote, packed, self.cell.id, fingerprint, created)
        return remote.written

    @property
    def tag(self):
        return tags.cache(published.family_of(self.cell), self.cell.id)

    @property
    def manifest(self):
        return Repository.open(self.repository).manifest(self.tag)

    def blob(self, storage) -> Path:
        """Return the registry's own file of the published kernels."""
        name = published.parts_of(self.manifest)["kernels"].digest.removeprefix("sha256:")
        return storage[0] / "docker/registry/v2/blobs/sha256" / name[:2] / name / "data"


@pytest.fixture
def runner(storage, cells, tmp_path):
    """Return a function that starts a cell on a machine with an empty store."""
    repository = f"{storage[1]}/{uuid.uuid4().hex}"
    return lambda cell=STACK: Run(Store(tmp_path / uuid.uuid4().hex), repository, cells[cell])


def test_what_a_cell_has_lately_used_crosses_and_nothing_else(runner, monkeypatch):
    first = runner()
    replace(first, repository=f"{first.repository}-private").compile("private").publish()
    assert first.compile("kept", "dropped").publish("1") == [first.tag]
    bump = runner()
    assert bump.finds("kept", "private") == ["kept"]
    assert (bump.compile("new").publish("2"), bump.publish("2")) == ([bump.tag], [])
    assert runner().finds("kept", "dropped", "new") == ["kept", "dropped", "new"]

    later = time.time() + archive.MAX_AGE_SECONDS + 60
    monkeypatch.setattr(time, "time", lambda: later)
    next_month = runner()
    assert (next_month.finds("kept"), next_month.publish("3")) == (["kept"], [bump.tag])
    assert runner().finds("kept", "dropped", "new") == ["kept"]
    assert list(Repository.open(bump.repository).tags()) == [bump.tag]


def test_a_run_that_finishes_an_interrupted_one_publishes_the_work_of_both(runner):
    first = runner().compile("early")
    first.reader.note_use("1")
    replace(first).compile("late").publish("1")
    assert runner().finds("early", "late") == ["early", "late"]


def test_a_part_that_a_build_did_not_use_stays(runner):
    runner().compile("kernel").publish("1")
    second = runner()
    second.reader.stages.store.shared("carried", "note")
    second.store.write_json("carried", "note", value="a wheel")
    second.publish("2")
    assert not second.store.path("kernels").exists()  # nor was it downloaded
    assert published.parts_of(second.manifest).keys() == {"carried", "kernels"}
    assert runner().finds("kernel") == ["kernel"]


def test_a_new_cell_reads_its_stacks_and_its_newest_relatives(runner):
    runner(OWN).compile("alone").publish(created="2026-01-03")
    runner(STACK).compile("served").publish(created="2026-01-01")
    runner(OTHER_MODEL).compile("warmed").publish(created="2026-01-02")
    assert runner(WARM).finds("alone", "served", "warmed") == ["served", "warmed"]


def test_publishers_at_once_leave_the_whole_of_one(runner):
    runs = [runner().compile(f"{n}a", f"{n}b") for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(Run.publish, runs, "0123"))
    winner = runs[0].manifest.annotations["kmatrix.fingerprint"]
    assert runner().finds(*(n + x for n in "0123" for x in "ab")) == [f"{winner}a", f"{winner}b"]


@pytest.mark.parametrize("fault", ["damaged", "missing", "too large"])
def test_a_bad_archive_is_a_miss_with_a_warning(runner, storage, monkeypatch, fault):
    name = uuid.uuid4().hex
    first = runner().compile(name)
    first.publish()
    blob = first.blob(storage)
    if fault == "damaged":
        blob.write_bytes(blob.read_bytes()[::-1])
    elif fault == "missing":
        blob.unlink()
    else:
        monkeypatch.setattr(archive, "MAX_PACKED_BYTES", 10)
    second = runner()
    assert second.finds(name, name) == []
    (warning,) = second.reader.warnings
    assert {"missing": "has no blob"}.get(fault, fault) in warning


def test_an_entry_that_was_damaged_before_it_was_published_is_a_miss(runner):
    first = runner().compile("bad", "good")
    entry = first.store.path("kernels", digest("bad")[:2], digest("bad"))
    entry.write_bytes(entry.read_bytes() + b"!")
    first.publish()
    assert runner().finds("bad", "good") == ["good"]


@pytest.mark.parametrize("change", [{"artifactType": "a/later.v2"}, {"layers": []}])
def test_what_is_no_cache_of_ours_is_a_miss(runner, change):
    first = runner().compile("kernel")
    first.publish()
    other = Manifest.from_json(json.loads(first.manifest.raw) | change)
    Repository.open(first.repository, push=True).put_manifest(other, first.tag)
    assert runner().finds("kernel") == []


def test_a_registry_that_goes_down_is_waited_for_once(runner, storage, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0.001)
    runner().compile("kernel").publish()
    with proxy(int(storage[1].partition(":")[2])) as relay:
        run = runner()
        run = replace(run, repository=run.repository.replace(storage[1], relay.address))
        relay.rule = lambda asked: (503, {}, b"") if "/blobs/" in asked.path else asked.forward()
        assert run.finds("kernel") == []
        asked = len(relay.seen)
        run.reader.stages.store.shared("carried", "note")
        assert (len(relay.seen), len(run.reader.warnings)) == (asked, 1)
