"""How records and a pin's policy become a status, and how records are stored."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmatrix.records import CHECK_ORDER, Case, ExcuseRule, Record, derive
from kmatrix.records.current import CheckKey
from kmatrix.verify.result_store import ResultStore

ARCHS = ("gfx942", "gfx950")
PASSED = Case("a", "passed")


def record(check, *cases, created="2026", **more):
    return Record("sha256:0", check, "code", {}, created, 1.0, cases, **more)


def verdict_of(*records, required=("imports",), excuses=()):
    return derive({each.check: each for each in records}, ARCHS, required, excuses)


def test_a_check_with_no_case_has_not_passed():
    assert verdict_of(record("imports")).status == "skipped"
    assert verdict_of(record("imports", Case("a", "passed", required=False))).status == "skipped"


def test_a_check_that_is_not_required_still_fails_the_cell():
    optional = record("compile", Case("a", "failed"))
    assert verdict_of(record("imports", PASSED), optional).status == "failed"


def test_a_pass_on_one_arch_says_nothing_of_another():
    on_gfx942 = Case("a", "passed", arch="gfx942")
    verdict = verdict_of(record("imports", PASSED), record("kernels-gpu", on_gfx942))
    assert verdict.status == "cpu-verified"
    assert verdict.archs == {"gfx942": "gpu-verified", "gfx950": "cpu-verified"}
    assert verdict_of(record("imports", on_gfx942)).archs["gfx950"] == "skipped"


def test_a_module_that_a_served_engine_uses_must_load():
    imports = record("imports", PASSED, Case("lib.extra", "failed", "broken", required=False))
    assert verdict_of(imports, record("contract", PASSED)).status == "cpu-verified"
    contract = record("contract", PASSED, data={"modules": ["lib.extra"]})
    assert verdict_of(imports, contract).reason == "imports failed: lib.extra: broken"
    assert verdict_of(imports, contract, excuses=[ExcuseRule("imports", "lib.*", "why")]).verified


def test_a_core_module_that_needs_a_gpu_verifies_nothing_but_an_engines_may():
    core = Case("lib.gpu", "skipped", cause="needs a GPU")
    assert verdict_of(record("imports", PASSED, core)).status == "skipped"
    imports = record("imports", PASSED, replace(core, required=False))
    assert verdict_of(imports, record("contract", PASSED, data={"modules": ["lib.gpu"]})).verified


def test_excusing_every_case_verifies_nothing():
    imports = record("imports", Case("lib", "failed"))
    assert verdict_of(imports, excuses=[ExcuseRule("imports", "*", "why")]).status == "skipped"


CASES = st.builds(
    Case,
    st.just("a"),
    st.sampled_from(["passed", "failed", "skipped"]),
    arch=st.sampled_from([None, *ARCHS]),
)


@given(
    st.dictionaries(st.sampled_from(CHECK_ORDER), st.lists(CASES, max_size=3)),
    st.sets(st.sampled_from(CHECK_ORDER)),
)
def test_verified_means_nothing_failed_and_all_that_is_required_passed(found, required):
    verdict = verdict_of(
        *(record(check, *cases) for check, cases in found.items()), required=sorted(required)
    )
    fails = any(case.status == "failed" for cases in found.values() for case in cases)
    covered = all(
        any(case.status == "passed" and case.arch in (None, arch) for case in found.get(check, ()))
        for check in required
        for arch in ARCHS
    )
    assert (verdict.status == "failed", verdict.verified) == (fails, covered and not fails)
    assert bool(verdict.reason) != verdict.verified


def test_the_newest_record_decides_and_none_is_lost(store):
    result_store = ResultStore(store)
    old, new = record("imports", Case("a", "failed")), record("imports", PASSED, created="2027")
    for each in (new, old, new):
        result_store.add(each)
    assert result_store.current("sha256:0", {"imports": CheckKey(old.code, old.key)}) == [new]
    assert len(list(store.path("records").glob("*/*"))) == 2


def test_a_record_of_format_1_opens_whole():
    case = {"name": "a", "status": "failed", "reason": "r", "arch": "gfx942"}
    case |= {"required": False, "cause": "broken", "seconds": 0.5}
    stored = {
        "format": 1,
        "image": "sha256:0",
        "check": "imports",
        "code": "c",
        "environment": {"e": 1},
    }
    stored |= {
        "created": "2026",
        "seconds": 1.0,
        "cases": (case,),
        "notes": ("n",),
        "data": {"d": 1},
        "log": "l",
    }
    assert Record.from_json(stored | {"added_later": 1}).to_json() == stored


@pytest.mark.parametrize("value", [None, [], {}, {"format": 2}, {"format": 1, "cases": [{}]}])
def test_what_cannot_be_read_is_no_record(value):
    assert Record.from_json(value) is None
