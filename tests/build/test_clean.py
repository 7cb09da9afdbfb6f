"""Which images `clean` removes, and in what order, with a stand-in for the daemon."""

import os
from types import SimpleNamespace

import pytest

from kmatrix.build.clean import clean
from kmatrix.daemon import build_cache, container, sharing
from kmatrix.errors import MachineError
from kmatrix.images.labels import FINGERPRINT

# Each tag's layers. `kmatrix:good` is the tag that only a verified image has.
LAYERS = {
    "kmatrix-base:a": ("a",),
    "kmatrix-base:b": ("b",),
    "kmatrix:good": ("a", "111"),
    "kmatrix:good-111": ("a", "111"),
    "kmatrix:bad-222": ("b", "222"),
}


class FakeDaemon:
    def __init__(self, in_use=()):
        self.in_use = in_use
        self.removed = []
        self.info = {"ID": f"a stand-in of the process {os.getpid()}"}

    def tags(self, pattern):
        return []

    def image(self, tag):
        return SimpleNamespace(layers=LAYERS[tag], labels={FINGERPRINT: LAYERS[tag][-1]})

    def untag(self, tag):
        if tag in self.in_use:
            return False
        self.removed.append(tag)
        return True


@pytest.fixture(autouse=True)
def tracked_tags(store, monkeypatch):
    monkeypatch.setattr(container, "sweep", lambda daemon: None)
    monkeypatch.setattr(build_cache, "prune", lambda daemon, dry_run: 0)
    for number, tag in enumerate(LAYERS):
        store.write_json("tags", f"{number}.json", value=tag)


def test_keep_verified_spares_a_verified_image_and_its_base(store):
    daemon = FakeDaemon()
    result = clean(store, daemon, keep_verified=True, dry_run=False)
    assert daemon.removed == result.images == ["kmatrix:bad-222", "kmatrix-base:b"]
    assert sorted(result.kept) == ["kmatrix-base:a", "kmatrix:good", "kmatrix:good-111"]


def test_an_image_in_use_is_left_for_the_next_clean(store):
    first = clean(store, FakeDaemon(in_use=["kmatrix:good"]), keep_verified=False, dry_run=False)
    second = clean(store, FakeDaemon(), keep_verified=False, dry_run=False)
    assert first.kept == second.images == ["kmatrix:good"]


def test_a_run_with_another_store_on_the_same_daemon_keeps_clean_out(store):
    building, cleaning = FakeDaemon(), FakeDaemon()
    sharing.join(building)
    with pytest.raises(MachineError, match="another kmatrix is using this Docker daemon"):
        clean(store, cleaning, keep_verified=False, dry_run=False)
    assert not cleaning.removed
    del building
    assert clean(store, cleaning, keep_verified=False, dry_run=False).images


def test_a_dry_run_names_every_image_and_removes_none(store):
    daemon = FakeDaemon()
    result = clean(store, daemon, keep_verified=False, dry_run=True)
    assert (sorted(result.images), daemon.removed) == (sorted(LAYERS), [])
