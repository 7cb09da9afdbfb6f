"""Keys that go with others: `apt_suites`, `pip_toolkit`, `vendored` and a `prebuild` list."""

import pytest

from kmatrix.errors import InputError
from kmatrix.matrix.selection import Selection

PYPI = "deep-gemm==1.0"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("True", True),
        ("no", False),
        ("[]", False),
        ("module_a", ("module_a",)),
        ("[module_b, a]", ("module_b", "a")),
    ],
)
def test_prebuild_is_a_switch_or_a_list(read, text, value):
    assert (
        read("0123456}", f"0123456, prebuild: {text}}}").cells[0].libraries[0].pin.prebuild == value
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0123456", "0123456, prebuild: ture", "or a list of modules, not 'ture'"),
        ("0123456", "0123456, prebuild: [a b]", "or a list of modules"),
        ("0123456", "0123456, prebuild: {a: b}", "or a list of modules"),
        ("0123456", "0123456, vendored: a.b", "`vendored` takes a package out of a wheel"),
        (PYPI, f"{PYPI}, vendored: a.b, format: sdist", "takes a package out of a wheel"),
        (PYPI, f"{PYPI}, vendored: a/b", "is not the import name of a package inside another"),
        ("archs: gfx950", "archs: gfx950, apt_suites: sid", "`apt_suites` needs `apt`"),
        ("archs: gfx950", "archs: gfx950, apt: a, apt_suites: sid main", "is not a suite's name"),
        ("archs: gfx950", "archs: gfx950, pip_toolkit: true", "this is a rocm base"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, old, new, cause):
    with pytest.raises(InputError, match=r"matrix\.yaml:\d+") as raised:
        read(old, new)
    assert cause in raised.value.message


@pytest.mark.parametrize(
    ("trial", "vendored"), [("My.Host==2", "host.copies.deep_gemm"), ("deep-gemm==2", "")]
)
def test_a_trial_stays_vendored_only_in_another_release_of_the_same_carrier(read, trial, vendored):
    matrix = read(PYPI, "my-host==1, vendored: host.copies.deep_gemm")
    (cell,) = Selection(trials=[f"c={trial}"]).apply(matrix)
    assert (cell.libraries[0].source.vendored, cell.libraries[0].source.format) == (
        vendored,
        "wheel" if vendored else "",
    )
