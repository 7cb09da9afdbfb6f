"""Merging cells' summaries, and the logs that go into them."""

from dataclasses import replace

from kmatrix.project import summaries
from kmatrix.records.summary import CellSummary, read_record
from tests.support.publishing import Built

BUILT = Built("a")
CARD = CellSummary.from_json(BUILT.card())
PUBLISHED = replace(CARD, repository="example.com/k", manifest=Built("m").image)


def test_summaries_of_one_image_pool_their_records_and_their_published_place():
    from_gpu_host = replace(CARD, records=(read_record(BUILT.on_gpu()),), created="2026-01-02")
    never_built_there = replace(CARD, image=None, records=(), created="2026-01-09")
    (merged,) = summaries.merged([never_built_there, from_gpu_host, PUBLISHED])
    assert merged.status == "gpu-verified"
    assert merged.reference == PUBLISHED.reference
    assert not merged.superseded


def test_an_older_image_is_kept_only_if_it_is_published():
    newer = CellSummary.from_json(Built("b", day=3).card())
    assert [each.superseded for each in summaries.merged([newer, PUBLISHED])] == [True, False]
    assert summaries.merged([newer, CARD]) == [newer]


def test_only_our_own_logs_are_read(store, tmp_path):
    (tmp_path / "private").write_text("private")
    (store.folder("logs") / "a.log").write_text("early\n" * 9000 + "https://me:pw@host/ last")
    tail = summaries.log_tail(store, "logs/a.log")
    assert tail.endswith("\nhttps://host/ last") and len(tail) < 2000
    for name in ("../private", str(tmp_path / "private"), "logs/absent.log", ""):
        assert summaries.log_tail(store, name) == ""
