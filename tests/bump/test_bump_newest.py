"""Which tag or version counts as the newest."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmatrix.bump.newest import is_newer, newest

TAGS = ["v0.1.9", "v0.1.30", "v0.1.30.post2", "v0.2rc1", "20260101", "rel-3.1", "rel-3.10", "test"]


@pytest.mark.parametrize(
    ("glob", "current", "expected"),
    [
        ("", "", "v0.1.30.post2"),
        ("", "v0.1.9", "v0.1.30.post2"),
        ("", "v0.1.31rc1", "v0.2rc1"),
        ("", "rel-3.1", "rel-3.10"),
        ("", "test", "v0.1.30.post2"),
        ("v0.1.?", "", "v0.1.9"),
        ("v0.2*", "", "v0.2rc1"),
        ("w*", "", None),
    ],
)
def test_the_newest_is_by_version_among_tags_of_one_kind(glob, current, expected):
    assert newest(TAGS, glob, current) == expected


def test_names_that_are_no_versions_go_by_their_numbers():
    assert newest(["n-2026-9-30", "n-2026-10-1", "n-2025-12-31"], "n-*") == "n-2026-10-1"


@given(st.lists(st.text("v019.-rcpost", max_size=8), min_size=1), st.randoms())
def test_the_choice_is_one_of_them_whatever_their_order_and_no_final_one_is_newer(names, rng):
    chosen = newest(names, "*")
    assert chosen == newest(rng.sample(names, len(names)), "*")
    assert chosen in names
    assert not any(is_newer(name, chosen) for name in names if not {"c", "r"} & set(name))
