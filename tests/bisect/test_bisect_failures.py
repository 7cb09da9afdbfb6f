"""When two versions of a cell count as failing in the same way."""

import pytest

from kmatrix.bisect.failures import CellFailure


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("3 of 64 differ, most by 1.5e-3", "12 of 64 differ, most by nan", True),
        ("/tmp/a1/k.cu(3): error: no x | 1 error", "/tmp/zz/k.cu(9): error: no x", True),
        ("scale(21) is 43, not 42", "NameError: name 'x' is not defined", False),
        ("No module named 'a'", "No module named 'b'", False),
    ],
)
def test_failures_are_alike_if_only_their_numbers_differ(one, other, alike):
    failure = CellFailure("compile", "kernel", "gfx942", one)
    assert failure.is_like(CellFailure("compile", "kernel", "gfx942", other)) == alike
    assert not failure.is_like(CellFailure("compile", "kernel", "gfx950", other))
