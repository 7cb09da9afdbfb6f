"""Long chains give the right answer, and what is too deep to follow is named."""

import pytest

F = "def f(a): ...\n"
LENGTH = 400
BAD_CALL = [("bad-arity", "lib.f")]


@pytest.mark.parametrize(
    "link",
    [
        "from eng.m{before} import get",
        "from eng.m{before} import *",
        "import lib\ndef get():\n from eng.m{before} import get as inner\n return inner()",
    ],
)
def test_a_chain_of_an_engine_s_modules(link, failures):
    engine = {f"eng/m{n}.py": link.format(before=n - 1) for n in range(1, LENGTH)}
    engine["eng/m0.py"] = "import lib\ndef get(): return lib.f"
    engine["eng/main.py"] = f"from eng.m{LENGTH - 1} import get\nget()(1, 2)"
    assert failures(engine, F) == BAD_CALL


@pytest.mark.parametrize("name", ["f", "*"])
def test_a_chain_of_a_library_s_modules(name, failures):
    library = {f"lib/m{n}.py": f"from .m{n + 1} import {name}" for n in range(LENGTH)}
    library |= {"lib/__init__.py": "from .m0 import *", f"lib/m{LENGTH}.py": F}
    assert failures("import lib\nlib.f(1, 2)", library) == BAD_CALL


def test_a_long_cycle_of_imports_finds_nothing(failures):
    library = {f"lib/m{n}.py": f"from .m{(n + 1) % 100} import *" for n in range(100)}
    assert failures("from lib.m0 import f", library) == [("missing-name", "lib.m0.f")]


def test_a_long_sum_is_followed(failures):
    assert failures("import lib\nx = lib.f(1, 2)" + " + 1" * 900, F) == BAD_CALL


def test_a_class_that_derives_from_its_own_name(failures):
    assert failures("import lib\nlib.A(1).x", "from other import A\nclass A(A): ...") == []


@pytest.mark.parametrize(
    "code",
    [
        "x = " + "-" * 900 + "1",
        "x = a" + ".b()" * 20_000,
        "if a: pass\n" + "elif b: import flashinfer\n" * 900,
    ],
    ids=["signs", "calls", "branches"],
)
def test_code_that_is_too_deep_is_named(code, failures):
    assert failures(f"import lib\n{code}", F, platform="rocm") == [("unreadable", "eng.main")]
    assert failures("import lib\nlib.f(1)", F + code) == [("unreadable", "lib")]


def test_classes_that_derive_too_deeply_are_named(failures):
    library = "class C0: ...\n" + "".join(f"class C{n + 1}(C{n}): ...\n" for n in range(1500))
    assert failures("import lib\nlib.C1500(1)", library) == [("unreadable", "lib")]
