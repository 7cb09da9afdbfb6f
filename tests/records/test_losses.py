"""A comparison lists whatever got worse, even where both sides are verified."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from kmatrix.records import Case, CellResult, Record
from kmatrix.records.comparison import Comparison
from kmatrix.records.documents import as_json
from kmatrix.records.status import ExcuseRule, Verdict, derive
from kmatrix.report import comparison as report

ARCHS = ("gfx942", "gfx950")
STEADY = Case("steady", "passed")


def document(verdict):
    return json.loads(json.dumps(as_json([CellResult("cell", "rocm", False, verdict)])))["cells"][0]


def cell(check="imports", *cases, data=None, used=(), excuses=(), archs=ARCHS, steady=(STEADY,)):
    """Return the JSON of a cell in which one check has these cases, beside one that passes."""

    def record(name, cases, data):
        return Record("image", name, "code", {}, "2026", 1, tuple(cases), data=data or {})

    records = {
        "imports": record("imports", [STEADY], {}),
        "contract": record("contract", [STEADY], {"modules": list(used)}),
    }
    records[check] = record(check, [*steady, *cases], data)
    return document(derive(records, archs, ["imports"], excuses))


def changes(old, new):
    comparison = Comparison(old, new, [])
    return comparison.regressions, comparison.other_changes


def module(status, cause="", name="tiny.ops"):
    return Case(name, status, "why" * (status != "passed"), required=False, cause=cause)


@pytest.mark.parametrize("check", ["compile", "contract", "kernels-cpu", "kernels-gpu"])
@pytest.mark.parametrize(
    ("after", "said"),
    [
        ([Case("x", "skipped", "why", "gfx942")], "is now skipped: why"),
        ([Case("x", "failed", "why", "gfx942", required=False)], "now fails: why"),
        ([Case("y", "passed", arch="gfx942")], "is gone"),
    ],
)
def test_a_case_that_no_longer_passes_is_a_regression(check, after, said):
    old = cell(check, Case("x", "passed", arch="gfx942"))
    new = cell(check, *after)
    assert new["status"] != "failed"
    assert changes(old, new) == ([f"{check}: x on gfx942 passed, and {said}"], [])


@pytest.mark.parametrize("required", [True, False])
@pytest.mark.parametrize("status", ["failed", "skipped"])
def test_an_excuse_accepts_a_regression_and_it_is_still_listed(status, required):
    old = cell("compile", Case("x", "passed"))
    after = Case("x", status, "why", required=required)
    new = cell("compile", after, excuses=[ExcuseRule("compile", "x", "known")])
    regressions, (listed,) = changes(old, new)
    assert not regressions
    assert listed.startswith("compile: x passed, and ")
    assert listed.endswith("why (excused)")


def test_kernels_that_the_user_left_out_are_not_missed():
    chosen, other = (Case(name, "passed", arch="gfx942") for name in ("chosen", "other"))
    old, new = cell("kernels-gpu", chosen, other), cell("kernels-gpu", chosen)
    assert Comparison(old, new, []).regressions
    assert not Comparison(old, new, [], all_kernels=False).regressions


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (module("passed"), module("failed", "broken")),
        (module("passed"), module("failed", "optional package")),
        (module("passed"), module("skipped", "needs a GPU")),
        (module("skipped", "needs a GPU"), module("failed", "broken")),
        (module("failed", "optional package"), module("failed", "broken")),
    ],
)
def test_a_module_that_stops_loading_is_a_regression(before, after):
    (regression,), others = changes(cell("imports", before), cell("imports", after))
    assert regression.startswith("imports: tiny.ops ") and not others
    assert not changes(cell("imports", after), cell("imports", before))[0]


def test_a_module_that_comes_or_goes_is_listed_and_counts_only_if_an_engine_uses_it():
    old = cell("imports", module("passed"))
    assert changes(old, cell()) == ([], ["imports: tiny.ops is gone"])
    assert changes(old, cell(used=["tiny.ops"]))[0] == [
        "imports: tiny.ops is gone, and an engine uses it"
    ]
    added = cell("imports", module("passed"), module("failed", "broken", "tiny.new"))
    assert changes(old, added) == ([], ["imports: tiny.new is new, and does not load: why"])


def test_a_result_of_an_earlier_release_does_not_hide_a_module_that_broke():
    old = cell("imports", module("passed"))
    for check in old["checks"]:
        check.pop("also_passed", None)
    assert changes(old, cell("imports", module("failed", "broken")))[0]


def test_a_check_an_arch_or_an_image_that_is_lost_is_a_regression():
    assert changes(cell("kernels-cpu"), cell())[0][0].startswith("kernels-cpu passed, and is now")
    both = [Case("tiny", "passed", arch=arch) for arch in ARCHS]
    one, none = (cell("imports", *both[:count], steady=()) for count in (1, 0))
    assert "gfx942 was cpu-verified, and is now skipped" in changes(one, none)[0]
    unbuilt = document(Verdict.without_image("failed", "no wheel", ARCHS))
    assert changes(cell(), unbuilt) == (["it is failed: no wheel"], [])


def test_what_the_new_side_had_no_chance_to_run_is_only_listed():
    on_gpu = cell("kernels-gpu", Case("gemm", "passed", arch="gfx942"), steady=())
    regressions, (other,) = changes(on_gpu, cell())
    assert not regressions and "not run on a GPU" in other
    old = cell("compile", Case("x", "passed", arch="gfx950"))
    assert changes(old, cell("compile", archs=ARCHS[:1])) == (
        [],
        ["gfx950 is not an arch of the new side"],
    )


@pytest.mark.parametrize("skipped", ["gemm", "gemm column_slices"])
def test_a_kernel_or_a_layout_that_is_now_skipped_is_a_regression(skipped):
    shape = Case("gemm m=1", "passed")
    rest = [shape] if " " in skipped else []
    new = cell("kernels-gpu", *rest, Case(skipped, "skipped", "why"))
    (regression,), _ = changes(cell("kernels-gpu", shape), new)
    assert regression.endswith("is now skipped: why")


def test_an_audits_new_finding_is_a_regression_even_if_it_is_tolerated():
    audit = Case("names", "passed", arch="gfx942")
    finding = Case("names softmax", "failed", "why", "gfx942", required=False)
    old, new = cell("compile", audit), cell("compile", audit, finding)
    assert "names softmax on gfx942 newly fails" in changes(old, new)[0][0]
    assert changes(new, new) == changes(new, old) == ([], [])


@pytest.mark.parametrize(
    ("before", "after", "counts"),
    [
        ((9, 10), (8, 10), (1, 0)),
        ((9, 9), (9, 10), (1, 0)),
        ((9, 9), (0, 0), (1, 0)),
        ((9, 10), None, (1, 0)),
        ((5, 10), (5, 11), (0, 1)),
        ((9, 9), (8, 8), (0, 0)),
    ],
)
def test_a_share_that_fell(before, after, counts):
    def with_share(share):
        shares = [{"name": "tables", "arch": "gfx942", "count": c, "of": n} for c, n in share]
        return cell("compile", data={"shares": shares})

    found = changes(with_share([before]), with_share([after] if after else []))
    assert tuple(map(len, found)) == counts


CASES = st.dictionaries(
    st.sampled_from(["a", "b", "c", "d"]),
    st.tuples(st.sampled_from(["passed", "failed", "skipped"]), st.booleans()),
)


@given(st.sampled_from(["imports", "linkage", "compile", "kernels-cpu"]), CASES, CASES)
def test_every_pass_that_is_lost_is_named_and_nothing_differs_from_itself(check, before, after):
    def side(cases):
        made = [Case(f"<{n}>", status, required=need) for n, (status, need) in cases.items()]
        return cell(check, module("passed"), *made)

    old, new = side(before), side(after)
    assert changes(old, old) == ([], [])
    regressions, others = changes(old, new)
    for name, (status, _) in before.items():
        if status == "passed" and name in after and after[name][0] != "passed":
            assert f"<{name}>" in str(regressions)
        elif status == "passed" and name not in after:
            assert f"<{name}>" in str(regressions + others)


def test_long_lists_are_counted_and_stay_text():
    names = [f"<b>@all [a](http://b) `{number}`\n# x" for number in range(100)]
    old = cell("imports", *(module("passed", name=name) for name in names))
    new = cell("imports", *(module("failed", "broken", name) for name in names[:45]))
    comparison = Comparison(old, new, [])
    assert [len(comparison.to_json()[key]) for key in ("regressions", "other_changes")] == [45, 55]
    page = report.markdown(comparison)
    for text in (page, report.terminal(comparison, io.StringIO())):
        assert "45 regressions:" in text and "and 5 more" in text and "and 15 more" in text
    tokens = [t for block in MarkdownIt().parse(page) for t in block.children or [block]]
    assert {t.type for t in tokens if "@all" in t.content} == {"code_inline"}
