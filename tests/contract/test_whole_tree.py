"""Nothing that Python would load, or refuse to load, is passed over in silence."""

import json
import os

import pytest

from kmatrix.contract import compare
from kmatrix.store import Store

F = "def f(a): ...\n"
BAD = "from lib import gone\n"
GONE = [("missing-name", "lib.gone")]


@pytest.mark.parametrize(
    "code",
    [
        "return 1",
        "from __future__ import annotations",
        "def g():\n await x",
        "def g(a, a): ...",
        "def g():\n nonlocal x",
        "def g():\n break",
        "g(a=1, a=2)",
        "assert (yield)",
        "def g[T](): ...\nreturn 1",
    ],
)
def test_a_library_module_that_does_not_compile_fails_if_it_is_reached(code, failures):
    library = {"lib/a.py": F + code}
    assert failures("from lib.a import f", library) == [("unreadable", "lib.a")]
    assert failures("import lib", library) == []


@pytest.mark.parametrize(
    "code",
    [
        "def g():\n global A\n type A = int",
        "async def g[T]():\n return t'{await x}', f'{await x['k']}', [*a async for a in b]",
        "def g():\n return f'{(yield 'k')}'",
    ],
)
def test_newer_syntax_compiles(code, failures):
    assert failures("from lib import f", F + code) == []


@pytest.mark.parametrize(
    "files",
    [
        {"eng/main.py": "import eng_rocm", "eng_rocm/__init__.py": BAD},
        {"eng/main.py": "def g():\n from eng_rocm.a import b", "eng_rocm/a.py": BAD},
        {"eng/main.py": "import os, one", "one.py": "import two", "two.py": BAD},
        {"eng/main.py": "importlib.import_module('one')", "one.py": BAD},
        {"eng/main.py": "PLUGIN = 'eng_rocm.a:B'", "eng_rocm/a.py": BAD},
        {"eng/main.py": "from one import k\nk.gone", "one.py": "import lib as k"},
    ],
)
def test_a_sibling_that_the_engine_imports_is_read(files, failures):
    assert failures(files, F, engine_name="eng") == GONE


def test_other_siblings_are_not_read(failures, tree):
    files = {"eng/main.py": "# import one\nimport tests", "one.py": BAD, "tests/a.py": BAD}
    assert failures(files, F, engine_name="eng") == []
    engine = tree({"eng/main.py": "import one", "one.py": BAD}, "eng/main.py")
    assert compare(engine / "eng", tree(F, "lib/__init__.py")).ok


@pytest.mark.parametrize(("owner", "expected"), [("eng", GONE), ("other", [])])
def test_in_site_packages_a_sibling_is_of_the_same_distribution(owner, expected, failures):
    records = {"eng-1.dist-info/RECORD": "eng/main.py,,\n", "other-1.dist-info/RECORD": ""}
    records[f"{owner}-1.dist-info/RECORD"] += "one.py,,\n"
    files = {"eng/main.py": "import one", "one.py": BAD}
    assert failures(files | records, F, engine_name="eng") == expected


def test_an_edit_of_a_sibling_is_not_hidden_by_the_cache(run, tmp_path):
    options = {"engine_name": "eng", "store": Store(tmp_path / "store")}
    assert run({"eng/main.py": "import one", "one.py": ""}, F, **options).ok
    assert not run({"eng/main.py": "import one", "one.py": BAD}, F, **options).ok


def test_a_file_whose_name_is_not_utf8_is_read(run):
    odd = os.fsdecode(b"caf\xe9")
    engine = {
        f"eng/{odd}.py": BAD,
        r"eng/caf\xe9.py": BAD,
        f"eng/{odd}/a.py": "import lib\nlib.f()",
    }
    library = {"lib/__init__.py": F, f"lib/{odd}.py": F, f"csrc/{odd}.cpp": 'm.def("g", &g);'}
    result = run(engine, library, platform="rocm")
    files = {finding.file for finding in result.failures}
    assert files == {r"eng/caf\xe9.py", r"eng/caf\x5cxe9.py", r"eng/caf\xe9/a.py"}
    json.dumps(result.to_json(), ensure_ascii=False).encode()


@pytest.fixture
def with_submodule(tree):
    """Checks an engine against a library, of which one has a submodule that is empty."""

    def check(side, path, code="import lib", *, listed=True):
        roots = {"eng": tree(code, "eng/main.py"), "lib": tree(F, "lib/__init__.py")}
        (roots[side] / path).mkdir(parents=True)
        entry = f'[submodule "s"]\n\tpath = "{path if listed else "other"}" # a comment\n'
        (roots[side] / ".gitmodules").write_text(entry)
        return [(f.kind, f.symbol) for f in compare(*roots.values()).failures]

    return check


def test_a_submodule_that_was_never_checked_out_is_unreadable(with_submodule):
    assert with_submodule("eng", "eng/ops") == [("unreadable", "eng.ops")]
    assert with_submodule("eng", "eng/a/rocm-ops") == [("unreadable", "eng.a.rocm-ops")]
    assert ("unreadable", "lib.ops") in with_submodule("lib", "lib/ops", "import lib.ops.a")


def test_a_submodule_that_cannot_matter_does_not_fail(with_submodule):
    assert with_submodule("eng", "eng/ops", listed=False) == []
    assert with_submodule("eng", "third_party/ops") == []
    assert with_submodule("eng", "eng/tests/data") == []
    assert with_submodule("lib", "lib/ops") == []
    for path in ("3rdparty/ck", "csrc/ck", "lib/3rdparty/ck"):
        assert with_submodule("lib", path, "import lib._C") == [("missing-module", "lib._C")]
