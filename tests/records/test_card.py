import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmatrix.project import summaries
from kmatrix.records import Case, ExcuseRule
from kmatrix.records.summary import CellSummary, EngineSummary, read_record
from tests.support.publishing import Built

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)
BUILT = Built("a", engines={"0.9": True, "1.0": False})
CARD = CellSummary.from_json(BUILT.card())


def test_a_card_is_judged_from_its_own_records():
    assert CellSummary.from_json(json.loads(json.dumps(CARD.to_json()))) == CARD
    assert CARD.status == "cpu-verified"
    assert [(fit.engine.version, fit.status) for fit in CARD.fits] == [
        ("0.9", "passed"),
        ("1.0", "failed"),
    ]
    on_gpu = read_record(BUILT.on_gpu())
    assert CARD.with_records([*CARD.records, on_gpu]).status == "gpu-verified"
    for other in (replace(on_gpu, code="older"), replace(on_gpu, image=Built("b").image)):
        assert CARD.with_records([*CARD.records, other]) == CARD
    assert replace(CARD, image=Built("b").image).status == "skipped"
    assert read_record(BUILT.on_gpu() | {"image": "host-0123"}) is None


def test_an_engine_in_the_image_and_an_excused_finding():
    identity, imports, contract = CARD.records
    identity = replace(identity, data={"packages": {"vllm": "0.35.0"}})
    finding = Case("tiny.f", "failed", "vllm in the image, a.py:1: gone")
    contract = replace(contract, cases=(finding, Case("vllm in the image", "passed")))
    card = replace(CARD, records=(identity, imports, contract))
    assert card.fits[0].engine == EngineSummary("vllm", "vllm", "0.35.0", installed=True)
    assert [fit.status for fit in card.fits] == ["failed", "skipped", "skipped"]
    excused = replace(card, excuses=(ExcuseRule("contract", "tiny.*", "unused"),))
    assert (excused.status, excused.fits[0].status) == ("cpu-verified", "passed")


@pytest.mark.parametrize(
    "change",
    [{"format": 3}, {"cell": "a b"}, {"image": "../x"}, {"archs": []}, {"required": ["x"]}],
)
def test_an_unsound_card_is_not_read(change):
    assert CellSummary.from_json(BUILT.card() | change) is None


@given(st.sampled_from(sorted(CARD.to_json())), JSON)
def test_any_card_that_is_read_can_be_judged(key, value):
    if card := CellSummary.from_json(CARD.to_json() | {key: value}):
        assert card.status and len(card.fits) == len(card.engines)
        assert CellSummary.from_json(json.loads(json.dumps(card.to_json()))) == card


def test_cards_from_several_places_merge():
    there = replace(CARD, repository="example.com/k", manifest=Built("m").image)
    runner = replace(CARD, records=(read_record(BUILT.on_gpu()),), created="2026-01-02")
    unbuilt = replace(CARD, image=None, records=(), created="2026-01-09")
    (one,) = summaries.merged([unbuilt, runner, there])
    assert (one.status, one.reference, one.superseded) == ("gpu-verified", there.reference, False)
    newer = CellSummary.from_json(Built("b", 3).card())
    assert [each.superseded for each in summaries.merged([newer, there])] == [True, False]
    assert summaries.merged([newer, CARD]) == [newer]


def test_only_our_own_logs_are_read(store, tmp_path):
    (tmp_path / "private").write_text("private")
    (store.folder("logs") / "a.log").write_text("early\n" * 9000 + "https://me:pw@host/ last")
    tail = summaries.log_tail(store, "logs/a.log")
    assert tail.endswith("\nhttps://host/ last") and len(tail) < 2000
    for name in ("../private", str(tmp_path / "private"), "logs/absent.log", ""):
        assert summaries.log_tail(store, name) == ""
