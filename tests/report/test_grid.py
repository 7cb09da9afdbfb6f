"""What the grids say, before any format draws them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmatrix.records import Case, ExcuseRule
from kmatrix.report.grid import details, speeds
from kmatrix.report.grid.engines import EngineColumn, engine_results
from kmatrix.report.grid.model import Grid
from tests.report.samples import SPEEDS, card, every_state, finding, summary, without_image

BREAKS = {"contract": [finding("vllm-0.9"), summary("vllm-0.9")]}
NO_KERNEL = {"compile": [Case("gemm", "failed", "no")]}
EXCUSED = (ExcuseRule("contract", "tiny.*", "known"),)


@pytest.mark.parametrize(
    ("cards", "state", "remark", "shown"),
    [
        ([card(), card(base="c", gpus=["gfx942", "gfx950"])], "fits", "on 2 bases", "c"),
        ([card(), without_image("a", "c", "unbuilt")], "fits", "on b", "b"),
        ([card(cases=BREAKS, excuses=EXCUSED)], "fits", "on b, 1 excused", "b"),
        ([card(cases=BREAKS), card(base="c", cases=NO_KERNEL)], "breaks", "1 finding", "b"),
        ([card(), card(base="c", cases=BREAKS)], "mixed", "breaks on c", "c"),
        ([card(cases=NO_KERNEL)], "unproven", "no verified image", "b"),
        ([card(cases={"contract": [summary("vllm-0.9", uses=0)]})], "unused", "", "b"),
        ([card(cases={"contract": [Case("vllm-0.9", "skipped", "lost")]})], "untested", "", "b"),
        ([without_image("a", "b", "failed")], "untested", "", "b"),
    ],
)
def test_a_pin_fits_an_engine_only_in_a_verified_image(cards, state, remark, shown):
    square = (
        Grid.of(cards)
        .libraries["tiny"]
        .rows["a"]
        .engines[EngineColumn("vllm-0.9", installed=False)]
    )
    assert (square.state, square.remark, square.example.summary.base) == (state, remark, shown)


def test_an_earlier_image_is_in_no_grid_and_no_count():
    grid = Grid.of(every_state())
    assert [each.source for each in grid.earlier] == ["tiny==1.1"]
    assert grid.libraries["tiny"].rows["new"].cells["rocm7"].status == "gpu-verified"
    assert list(grid.counts.values()) == [1, 2, 2, 1, 1]


def test_a_row_names_no_revision_while_its_cells_differ():
    same = [card(source="t==1"), card(base="c", source="t==1")]
    assert Grid.of(same).libraries["tiny"].rows["a"].revision == "t==1"
    assert (
        Grid.of([*same, card(base="d", source="t==2")]).libraries["tiny"].rows["a"].revision == ""
    )


@pytest.mark.parametrize(
    ("source", "commit", "short"),
    [
        ("amd-aiter==0.1.7", "", "amd-aiter==0.1.7"),
        (f"https://host/a@{'ab' * 20}", "ab" * 20, "ababababa"),
        ("git@host:a/b@release/1.0", "cd" * 20, "release/1.0 cdcdcdcdc"),
        ("https://host/x/a-1-py3-none-any.whl", "", "a-1-py3-none-any.whl"),
        ("../aiter/", "", "aiter"),
    ],
)
def test_a_source_in_short(source, commit, short):
    labels = {"org.opencontainers.image.revision": commit}
    assert details.revision(card(source=source, labels=labels)) == short


def test_a_finding_keeps_its_place_when_its_message_names_another():
    cases = {"contract": [finding("vllm-0.9", "moved, see a.py:7: there", "a, b/c:d.py")]}
    (found,) = engine_results(card(cases=cases))[0].findings
    assert (found.file, found.line, found.message) == (
        "a, b/c:d.py",
        41,
        "moved, see a.py:7: there",
    )


def test_only_a_published_image_that_still_passes_is_offered():
    assert details.pull_command(card()) == f"docker pull {card().repository}@{card().manifest}"
    assert details.pull_command(card(manifest=None)) is None
    assert details.pull_command(card(cases=NO_KERNEL)) is None


def test_the_log_of_a_check_that_passes_now_is_not_shown():
    logs = {"compile": "now", "imports": "before"}
    assert details.logs(card(cases=NO_KERNEL, logs=logs)) == {"compile": "now"}


@pytest.mark.parametrize(
    "bad", [{"rate": float("nan")}, {"rate": float("inf")}, {"rate": -1}, {"spread": "wide"}]
)
def test_a_figure_that_makes_no_sense_is_left_out(bad):
    (device,) = speeds.devices(card(gpus=["gfx942"], speeds=[SPEEDS[0] | bad, None, SPEEDS[1]]))
    assert [speed.rate for speed in device.speeds] == [350]


@given(st.lists(st.tuples(st.floats(1e-9, 1e12), st.floats(0, 50)), min_size=1, max_size=5))
def test_every_whisker_lies_on_an_axis_that_starts_at_zero(figures):
    bars = [speeds.KernelSpeed(**SPEEDS[0] | {"rate": r, "spread": s}) for r, s in figures]
    plot = speeds.Plot("GB/s", bars)
    ends = [float(plot.position(end)[:-1]) for bar in bars for end in (bar.low, bar.high)]
    assert plot.ticks[0] == 0 and 3 <= len(plot.ticks) <= 6
    assert min(ends) >= 0 and 60 <= max(ends) <= 100
