"""What was not read never counts as passed, and odd but valid files are read."""

import codecs
import os

import pytest

from kmatrix.contract import cache, compare, layout
from kmatrix.store import Store

F = "def f(a, k=0): ...\n"
PADDING = "#" * 3000 + "\n"  # a file this large is parsed in pieces
BROKEN = "def broken(:\n"
UNREADABLE = {
    "syntax": b"import lib\ndef broken(:\n",
    "utf-16": "import lib\n".encode("utf-16"),
    "utf-16 with no mark": "import lib\n".encode("utf-16-le"),
    "latin-1 with no coding line": b"import lib\n\nname = '\xe9'\n",
    "unknown coding": b"# coding: nonsense\nimport lib\n",
    "too deep": b"import lib\nx = " + b"[" * 5000 + b"]" * 5000,
}


def symbols(findings):
    return [(finding.kind, finding.symbol) for finding in findings]


@pytest.mark.parametrize("data", UNREADABLE.values(), ids=UNREADABLE)
def test_an_unreadable_file_of_either_side_fails_until_it_is_accepted(data, run, tmp_path):
    sides = {"eng.a": ({"eng/a.py": data}, F), "lib.a": ("import lib.a", {"lib/a.py": data})}
    store = Store(tmp_path / "store")
    for module, (engine, library) in sides.items():
        for _ in ("fresh", "cached"):
            assert symbols(run(engine, library, store=store).failures) == [("unreadable", module)]
        assert not run(engine, library, since=library, engine_since=engine).ok
        accept = [{"symbol": module, "kind": "unreadable", "reason": "known"}]
        assert run(engine, library, since=library, engine_since=engine, accept=accept).ok


@pytest.mark.parametrize(
    ("engine", "top"),
    [
        ("from lib.a import f", ""),
        ("import lib", "from . import a"),
        ("import lib", "from .a import *"),
        ("try:\n import lib.a\nexcept ImportError:\n pass", ""),
        ("import lib", "try:\n import lib.a\nexcept ImportError:\n pass"),
        ("import lib\nlib.g()", "def g():\n from .a import f"),
    ],
)
def test_a_syntax_error_anywhere_in_a_module_that_gets_imported_fails(engine, top, run):
    library = {"lib/__init__.py": top, "lib/a.py": f"{F}{PADDING}def other():\n    1 +\n"}
    (failure,) = run(engine, library).failures
    assert (failure.symbol, failure.file, failure.library) == (
        "lib.a",
        "eng/main.py",
        ("lib/a.py", 4),
    )


@pytest.mark.parametrize(
    ("engine", "library"),
    [
        ({"eng/a.py": BROKEN}, F),
        ({"eng/tests/a.py": "import lib\n" + BROKEN, "eng/._a.py": b"\0\5"}, F),
        ("import lib", {"lib/a.py": BROKEN, "csrc/a.h": "x".encode("utf-16")}),
        ("from typing import TYPE_CHECKING as T\nif T: import lib.a", {"lib/a.py": BROKEN}),
        (
            "import lib\nlib.g()",
            {"lib/__init__.py": "def g():\n if x:\n  from .a import f", "lib/a.py": BROKEN},
        ),
        ("import lib\ngetattr(lib, 'f', None)", {"lib/a.py": F + BROKEN}),
    ],
)
def test_a_file_that_cannot_matter_does_not_fail(engine, library, run):
    assert run(engine, library).ok


def test_a_possible_copy_of_an_enum_or_a_leak_must_be_read(failures):
    copy = "from enum import IntEnum\nclass Mode(IntEnum):\n A = = 1"
    assert failures(copy, F) == [("unreadable", "eng.main")]
    leak = "import flashinfer\n" + BROKEN
    assert failures(leak, F) == []
    assert failures(leak, F, platform="rocm") == [("unreadable", "eng.main")]


def test_an_unreadable_earlier_library_hides_nothing(run, failures):
    (failure,) = run("import lib\nlib.f(1)", F.replace("0", "1"), since=F + BROKEN).failures
    assert "the earlier library's lib/__init__.py:2" in failure.message
    assert failures("from lib import gone", F, since=BROKEN) == [("missing-name", "lib.gone")]
    assert failures("from lib import f", F, since=BROKEN) == []


def test_an_unreadable_earlier_engine_fails_only_if_a_failure_was_dropped(failures):
    earlier = {"eng/main.py": "from lib import gone", "eng/a.py": "import lib\n" + BROKEN}
    assert failures("from lib import gone", F, engine_since=earlier) == [("unreadable", "eng.a")]
    assert failures("from lib import f", F, engine_since=earlier) == []


@pytest.mark.parametrize(
    "header", ["enum class Mode { A };".encode("utf-16"), f"enum Mode {{ A = 1{' + 1' * 5000} }};"]
)
def test_cpp_that_may_hold_an_enum_must_be_read(header, failures):
    binding = 'PYBIND11_MODULE(_C, m) { py::enum_<Mode>(m, "Mode").value("A", Mode::A); }'
    library = {"csrc/bind.cpp": binding, "csrc/mode.h": header}
    assert failures("from lib._C import Mode", library) == [("unreadable", "csrc/mode.h")]


@pytest.mark.parametrize(("target", "ok"), [("absent", False), ("../3rdparty/absent", True)])
def test_a_dangling_link_to_cpp_fails_unless_it_is_vendored(target, ok, tree):
    library = tree("Mode = load('Mode')", "lib/__init__.py")
    (library / "csrc").symlink_to(target)
    assert compare(tree("from lib import Mode", "eng/main.py"), library).ok == ok


ENGINE = f"""import lib
from eng.wrap_lib import absent
try:
    from lib import optional
except ImportError:
    pass
{PADDING}def go():
    lib.f('é', \\
          z=1)
    lib.moved
"""


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
    ],
)
def test_a_bom_and_other_line_endings_change_nothing(encode, run):
    engine = {"eng/main.py": ENGINE, "eng/wrap_lib.py": "from lib import f\n"}
    library = {"lib/__init__.py": F, "lib/a.py": "def moved(): ...\n"}
    expected = run(engine, library)
    assert len(expected.findings) == 4
    sides = ({name: encode(text) for name, text in side.items()} for side in (engine, library))
    assert run(*sides) == expected


def test_a_coding_line_is_followed(failures):
    engine = {"eng/a.py": "# coding: latin-1\nimport lib\nlib.f(é=1)".encode("latin-1")}
    assert failures(engine, "def f(é): ...") == []
    assert failures(engine, F) == [("bad-keyword", "lib.f")]


@pytest.mark.parametrize("line", ["import  lib", "import\tlib", "import os,lib", "import \\\nlib"])
def test_an_import_with_unusual_spacing_is_found(line, failures):
    assert failures(f"{line}\nlib.gone", F) == [("missing-name", "lib.gone")]


def test_linked_folders_are_followed_and_loops_are_not(tree):
    engine, library = tree("", "eng/main.py"), tree("", "lib/__init__.py")
    outside = tree({"models/a.py": "from lib.ops.a import f\nf()", "ops/a.py": F})
    (engine / "eng/models").symlink_to(outside / "models")
    (library / "lib/ops").symlink_to(outside / "ops")
    (outside / "models/back").symlink_to(engine / "eng")
    (engine / "eng/here").symlink_to(".")
    (engine / "eng/up").symlink_to("..")
    found = [(f.kind, f.file) for f in compare(engine, library).findings]
    assert found == [("bad-arity", "eng/models/a.py")]


def test_folders_that_all_link_to_each_other_are_listed_in_the_end(tree):
    engine = tree({f"eng/p{n}/a.py": "" for n in range(12)}, "eng/main.py")
    for source in range(12):
        for target in range(12):
            (engine / f"eng/p{source}/to{target}").symlink_to(f"../p{target}")
    assert compare(engine, tree(F, "lib/__init__.py")).ok


@pytest.mark.parametrize(
    ("name", "target", "fails"),
    [
        ("a.py", "absent", True),
        ("a", "absent", True),
        ("a.py", "a.py", True),
        ("a.json", "absent", False),
        (".#a.py", "absent", False),
    ],
)
def test_a_dangling_link_fails_if_it_may_be_code(name, target, fails, tree, tmp_path):
    store = Store(tmp_path / "store")
    for side, package in enumerate(("eng", "lib")):
        guarded = "try:\n import lib.a\nexcept ImportError:\n pass"
        sides = tree(guarded, "eng/main.py"), tree("", "lib/__init__.py")
        assert compare(*sides, store=store).ok
        (sides[side] / package / name).symlink_to(target)
        found = symbols(compare(*sides, store=store).failures)
        assert found == [("unreadable", f"{package}.a")] * fails


def test_a_pipe_is_named_and_not_opened(tree):
    engine = tree("import lib", "eng/main.py")
    os.mkfifo(engine / "eng/a.py")
    (failure,) = compare(engine, tree(F, "lib/__init__.py")).failures
    assert "eng/a.py:1 is not a regular file" in failure.message


def test_an_edit_during_a_check_does_not_reach_the_cache(tree, tmp_path, monkeypatch):
    store, library = Store(tmp_path / "store"), tree(F, "lib/__init__.py")
    engine = tree("from lib import gone", "eng/main.py")
    read = layout.read

    def read_and_edit(folder, file):
        data = read(folder, file)
        if file == "eng/main.py":
            (engine / file).write_text("from lib import f")
        return data

    with monkeypatch.context() as editing:
        editing.setattr(layout, "read", read_and_edit)
        compare(engine, library, store=store)
    (engine / "eng/main.py").write_text("from lib import gone")
    assert not compare(engine, library, store=store).ok


def test_each_python_and_cpp_parser_has_a_cache_of_its_own(monkeypatch):
    version = cache.code_version.__wrapped__
    assert len(list(cache._cpp_parser_versions())) == 2
    versions = {version()}
    monkeypatch.setattr("sys.version", "another")
    versions.add(version())
    monkeypatch.setattr(cache, "_cpp_parser_versions", lambda: ["another"])
    assert len({*versions, version()}) == 3
