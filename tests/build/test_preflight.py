import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmatrix.build.preflight import divide
from kmatrix.host.machine import GB


@given(
    st.integers(1, 64), st.integers(1, 500), st.lists(st.integers(1, 40), min_size=1, max_size=20)
)
def test_cells_that_run_at_once_fit_in_memory_whichever_they_are(cpus, memory, needs):
    jobs, threads = divide(cpus, memory * GB, [need * GB for need in needs], None)
    hungriest = sorted(needs, reverse=True)
    assert 1 <= jobs <= min(cpus, len(needs))
    assert jobs == 1 or sum(hungriest[:jobs]) <= memory
    assert jobs in (cpus, len(needs)) or sum(hungriest[: jobs + 1]) > memory
    assert 1 <= threads <= cpus


@pytest.mark.parametrize(("asked", "expected"), [(1, 1), (3, 3), (9, 4)])
def test_the_user_has_the_last_word(asked, expected):
    assert divide(2, GB, [8 * GB] * 4, asked)[0] == expected
