"""What `compare` reports as a regression, and when a change of speed counts."""

import io
import random

from hypothesis import given
from hypothesis import strategies as st

from kmatrix.records.comparison import Comparison, is_about, recorded_speed
from kmatrix.records.timing import ROUNDS, Timing, turns
from kmatrix.report import comparison as report


def share_slower(noise, change, trials=2000):
    """Return how often a true change of speed is reported as slower, under this much noise."""
    chance = random.Random(0)

    def rounds(mean):
        return [chance.gauss(mean, noise) for _ in range(ROUNDS)]

    timings = (Timing.of("k", "", rounds(1), rounds(1 + change)) for _ in range(trials))
    return sum(each.call == "slower" for each in timings) / trials


def test_noise_is_not_called_a_slowdown_and_a_tenth_is():
    assert share_slower(0.01, 0) == 0
    assert share_slower(0.05, 0) < 0.01 and share_slower(0.2, 0) < 0.01
    assert share_slower(0.01, 0.1) > 0.99


def test_one_disturbed_round_neither_makes_nor_hides_a_slowdown():
    assert Timing.of("k", "", [100] * 6, [100] * 5 + [300]).call == "same"
    assert Timing.of("k", "", [100] * 5 + [300], [110] * 6).call == "slower"


@given(st.floats(-0.01, 0.01))
def test_a_steady_drift_favours_neither_side(drift):
    sides = ([], [])
    for at, side in enumerate(turns()):
        sides[side].append(100 * (1 + drift * at))
    assert [len(each) for each in sides] == [ROUNDS, ROUNDS]
    assert Timing.of("k", "", *sides).call == "same"


def result(*failures, microseconds=100, status=None):
    """Return a result with one check, kernels-gpu, in which the named cases fail."""
    cases = [
        {
            "name": n,
            "status": "failed",
            "reason": "<b>|`x`",
            "arch": None,
            "required": True,
            "cause": "",
        }
        for n in failures
    ]
    speed = {"kernel": "gemm", "shape": "m=1", "microseconds": microseconds}
    device = {"speeds": [speed], "kernels": {"gemm": {"error": 1e-3, "compiles": 2}}}
    check = {"name": "kernels-gpu", "status": "failed" if cases else "passed", "reason": "<b>|`x`"}
    status = status or ("failed" if cases else "gpu-verified")
    checks = [check | {"cases": cases, "devices": [device]}]
    return {"id": "a", "status": status, "reason": "why", "checks": checks}


def test_only_what_is_new_is_a_regression():
    assert Comparison(result("a"), result("a"), []).regressions == []
    assert Comparison(result("a"), result("a", "b"), []).regressions == [
        "kernels-gpu fails: b: <b>|`x`"
    ]
    assert Comparison(result(), result(status="skipped"), []).regressions == ["it is skipped: why"]
    slower = [Timing("gemm", "m=1", 100, 110, 0.01)]
    assert Comparison(result(), result(), slower).regressions == ["gemm m=1 is 10% slower"]


def test_times_from_separate_runs_are_shown_and_not_called():
    old, new = result(), result(microseconds=200)
    found = Comparison(old, new, recorded_speed(old, new))
    assert (found.regressions, found.speed[0].call) == ([], "unknown")
    assert "+100.0%" in report.terminal(found, io.StringIO())


def test_a_librarys_text_stays_text_in_markdown():
    page = report.markdown(Comparison(result(), result("a"), []))
    assert "| `kernels-gpu` | `passed` | `failed` | `` <b>\\|`x` `` |" in page


def test_the_same_break_in_another_engine_is_new():
    def breaking(*cases):
        finding = {"name": "tiny.f", "status": "failed", "cause": "missing"}
        return {"checks": [{"name": "contract", "cases": [finding | case for case in cases]}]}

    saved_by_an_earlier_release = breaking({"reason": "vllm-0.9, a.py:1: gone"})
    new = breaking({"engine": "vllm-0.9", "reason": "old"}, {"engine": "sglang", "reason": "new"})
    changes = Comparison(saved_by_an_earlier_release, new, []).api
    assert [(change.message, change.mended) for change in changes] == [("new", False)]


def test_a_result_says_which_library_it_is_about():
    saved = {"id": "flash-attn-here", "libraries": ["flash-attn"]}
    assert is_about(saved, "flash-attn") and not is_about(saved, "flash")
    saved_by_an_earlier_release = {"id": "tiny-here"}
    assert is_about(saved_by_an_earlier_release, "tiny")
    assert not is_about(saved_by_an_earlier_release, "aiter")
