"""Which cards the catalogue keeps, where tags go, and when a published cell is settled."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmatrix.build.reuse import pending_checks
from kmatrix.catalog.history import HistoryEntry, PublishHistory
from kmatrix.host.gpus import Gpu
from kmatrix.records.summary import CellSummary, read_record
from tests.support.publishing import Built


def _subsets(*names):
    return st.sets(st.sampled_from(names)).map(sorted).map(tuple)


@st.composite
def histories(draw):
    """Draw a history of two cells and six images, each image being its own fingerprint."""
    entries = []
    for number in range(draw(st.integers(1, 12))):
        image, verified = draw(st.sampled_from("uvwxyz")), draw(st.booleans())
        broken = not verified and draw(st.booleans())
        entry = HistoryEntry(
            created=f"{number:02}",
            content="",
            cell=draw(st.sampled_from("ab")),
            fingerprint=image,
            image=image,
            manifest=image,
            verified=verified,
            broken=broken,
            on_gpu=draw(_subsets("gfx942", "gfx950")),
            engines=draw(_subsets("e", "f")),
            aliases=draw(_subsets("alias")),
        )
        entries.append(entry)
    return PublishHistory.of(draw(st.permutations(entries)))


@given(histories(), st.sampled_from([None, *"uvwxyz"]), st.booleans())
def test_a_tag_only_moves_to_a_good_image_and_then_rests(history, now, allow_less):
    def on_gpu(manifest):
        return {arch for each in history.good if each.manifest == manifest for arch in each.on_gpu}

    for tag, cell in history.moving_tags.items():
        target = history.target(tag, now, allow_less_verified=allow_less).manifest
        if target != now:
            verified = {(entry.cell, entry.manifest) for entry in history.entries if entry.verified}
            assert (cell, target) in verified
            assert allow_less or on_gpu(now) <= on_gpu(target)
        assert history.target(tag, target, allow_less_verified=allow_less).manifest == target


@given(histories())
@pytest.mark.heavy
def test_no_engine_loses_its_last_good_image(history):
    kept = history.catalogue_entries({})
    assert set(history.current.values()) <= set(kept) <= {*history.good, *history.current.values()}
    for good in history.good:
        for engine in good.engines:
            later = (e for e in kept if e.cell == good.cell and e.created >= good.created)
            assert any(engine in each.engines and each.verified for each in later)
    # A cell has at most its current card, its last good one, and one for each of two engines.
    assert len(kept) <= len(history.current) * 4


def test_what_is_left_to_run_in_a_published_image():
    built, h100 = Built("a"), Gpu("cuda", "H100", "sm_90", "580")
    card = CellSummary.from_json(built.card())
    assert pending_checks(card, []) == pending_checks(card, [replace(h100, arch="sm_100")]) == []
    assert pending_checks(replace(card, records=card.records[:2]), []) == ["contract"]
    assert pending_checks(card, [h100]) == ["kernels-gpu"]
    tried = card.with_records([*card.records, read_record(built.on_gpu())])
    assert pending_checks(tried, [h100]) == []
    assert pending_checks(tried, [replace(h100, driver="590")]) == ["kernels-gpu"]
    assert (
        pending_checks(CellSummary.from_json(Built("a", failing="identity").card()), [h100]) == []
    )
