"""The search over positions, and the journal that lets it resume."""

import math

from hypothesis import given
from hypothesis import strategies as st

from kmatrix.bisect.journal import Journal, StepResult
from kmatrix.bisect.search import search


def run(count, culprit, unknown=(), suspects=()):
    """Search versions that are bad from `culprit` on. Return the result, and what was tested."""
    asked = []

    def test(position):
        asked.append(position)
        return "unknown" if position in unknown else "bad" if position >= culprit else "good"

    return search(count, test, suspects), asked


@st.composite
def searches(draw):
    """Draw the arguments of `run`. Untestable versions come in runs, as broken commits do."""
    count = draw(st.integers(2, 600))
    positions = st.integers(1, count - 1)
    runs = draw(st.lists(st.tuples(positions, st.integers(1, 30)), max_size=8))
    unknown = {at for start, size in runs for at in range(start, min(start + size, count - 1))}
    return count, draw(positions), unknown, draw(st.sets(positions, max_size=40))


@given(searches())
def test_it_gives_the_narrowest_range_that_can_be_known(arguments):
    count, culprit, unknown, _ = arguments
    (good, bad), asked = run(*arguments)
    assert good == max(at for at in range(culprit) if at not in unknown)
    assert bad == min(at for at in range(culprit, count) if at not in unknown)
    assert len(asked) == len(set(asked))
    assert all(0 < at < count - 1 for at in asked)


@given(searches())
def test_it_halves_and_wrong_suspects_cost_two_steps_at_most(arguments):
    count, culprit, _, suspects = arguments
    least = math.ceil(math.log2(count - 1))
    assert len(run(count, culprit)[1]) <= least
    assert len(run(count, culprit, (), suspects)[1]) <= least + 2


@given(st.lists(st.sampled_from(["good", "bad", "unknown"]), max_size=80))
def test_whatever_the_answers_it_ends_on_a_turn_from_good_to_bad(answers):
    states = ["good", *answers, "bad"]
    good, bad = search(len(states), states.__getitem__)
    assert states[good : bad + 1] == ["good", *["unknown"] * (bad - good - 1), "bad"]


def test_a_right_suspect_is_settled_in_a_few_steps():
    assert max(len(run(501, at, (), [at])[1]) for at in range(1, 501)) <= 3


def test_a_long_broken_run_beside_the_culprit_is_not_walked_through():
    for culprit in (*range(1, 190), *range(310, 501)):
        assert len(run(501, culprit, range(200, 300))[1]) <= 20


def test_the_journal_keeps_format_1_and_forgets_what_it_cannot_read(store):
    stored = {"format": 1, "seen": {"abc": {"state": "unknown", "reasons": ["no build"]}}}
    Journal(store, "k").add("abc", StepResult("unknown", ("no build",)))
    assert store.read_json("bisects", "k.json") == stored
    assert Journal(store, "k").results == {"abc": StepResult("unknown", ("no build",))}
    for damaged in ([], stored | {"format": 2}, stored | {"seen": {"abc": {"state": "?"}}}):
        store.write_json("bisects", "k.json", value=damaged)
        assert Journal(store, "k").results == {}
