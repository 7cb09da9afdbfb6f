"""How many cells run at once, and with how many threads."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmatrix.build.preflight import jobs_and_threads
from kmatrix.host.machine import GB


@given(
    st.integers(1, 64), st.integers(1, 500), st.lists(st.integers(1, 40), min_size=1, max_size=20)
)
def test_cells_that_run_at_once_fit_in_memory_whichever_they_are(cpus, memory, needs):
    jobs, threads = jobs_and_threads(cpus, memory * GB, [need * GB for need in needs], None)
    largest_first = sorted(needs, reverse=True)
    assert 1 <= jobs <= min(cpus, len(needs))
    assert jobs == 1 or sum(largest_first[:jobs]) <= memory
    assert jobs in (cpus, len(needs)) or sum(largest_first[: jobs + 1]) > memory
    assert 1 <= threads <= cpus


@pytest.mark.parametrize(("asked", "expected"), [(1, 1), (3, 3), (9, 4)])
def test_jobs_given_by_the_user_are_limited_only_by_the_number_of_cells(asked, expected):
    assert jobs_and_threads(2, GB, [8 * GB] * 4, asked)[0] == expected
