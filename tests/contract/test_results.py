"""What a call gives back, against the names that the engine unpacks it into."""

import pytest

THREE = "def f(a):\n return a, (a, a), a"
EITHER = "def f(a):\n if a:\n  return a, a\n try:\n  return a, a, a\n finally:\n  pass"
IN_PLACE = "def f(a):\n def inner():\n  return a, a\n launch(a)"


@pytest.mark.parametrize(
    ("targets", "library", "said"),
    [
        ("a, b", THREE, "returns 3 values, where 2 are unpacked"),
        ("[a, b, c, d, *e]", THREE, "returns 3 values, where at least 4 are unpacked"),
        ("a, b, c, d", EITHER, "returns 2 or 3 values, where 4 are unpacked"),
        ("a, b", IN_PLACE, "returns nothing, where 2 are unpacked"),
        ("a, b", "class A:\n def m(self, a): return a, a, a\none = A()\nf = one.m", "3 values"),
    ],
)
def test_no_return_fits(targets, library, said, run):
    (finding,) = run(f"import lib\n{targets} = lib.f(1)", library).failures
    assert (finding.kind, finding.symbol) == ("bad-unpack", "lib.f")
    assert said in finding.message


@pytest.mark.parametrize(
    ("statement", "library"),
    [
        ("a, (b, c), d = lib.f(1)", THREE),
        ("a, *_, c = lib.f(1)", THREE),
        ("a, b = other(lib.f(1))", THREE),
        ("a, b = lib.f(1)[:2]", THREE),
        ("a, b = lib.f(1)", EITHER),
        ("a, b = lib.f(1)", "def f(a):\n if a:\n  return a, a, a\n return other(a)"),
        ("a, b = lib.f(1)", "def f(a):\n return *a, a, a"),
        ("a, b = lib.f(1)", "def f(a):\n yield a\n yield a"),
        ("a, b = lib.f(1)", "def f(a): ..."),
        ("a, b = lib.f(1)", "@compiled\ndef f(a):\n check(a)"),
        ("a, b = lib.f(1)", "class f:\n def __init__(self, a):\n  self.a = a"),
    ],
)
def test_a_return_fits_or_is_not_known(statement, library, run):
    assert run(f"import lib\n{statement}", library).findings == ()


@pytest.mark.parametrize(
    ("library", "caught", "guarded"),
    [
        (THREE, "ValueError", True),
        (THREE, "TypeError", False),
        (IN_PLACE, "ValueError", False),
        (IN_PLACE, "TypeError", True),
    ],
)
def test_the_guard_is_for_what_python_raises(library, caught, guarded, run):
    engine = f"import lib\ntry:\n a, b = lib.f(1)\nexcept {caught}:\n pass"
    assert [finding.guarded for finding in run(engine, library).findings] == [guarded]
