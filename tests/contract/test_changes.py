"""Enum copies, silent changes, the library's own faults, and keeping only what is new."""

import pytest

from kmatrix.contract import Loaded, is_silent

MIRROR = """
    from enum import IntEnum
    class Method(IntEnum):
        NO = 0
        BLOCK_1X128 = 1
    def go(number):
        from lib import QuantType
        return QuantType(number)
"""
MISMATCH = [("enum-mismatch", "lib.QuantType.per_1x128")]


def cpp_enum(members):
    names = [member.split()[0] for member in members.split(",")]
    values = "".join(f' \\\n .value("{name}", Quant::{name})' for name in names)
    return {
        "lib/__init__.py": "QuantType = type(_make(0))",
        "lib_meta/csrc/enum.h": f"enum class Quant : int {{ {members} }};",
        "lib_meta/csrc/ops.hpp": f'#define BIND pybind11::enum_<Quant>(m, "QuantType"){values};\n',
    }


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ("No, per_1x128", []),
        ("No, per_1x128, per_1x32", []),
        ("No = 0, per_1x32 = 1 << 2, per_1x128 = (No + 0x1)", []),
        ("No, per_1x32, per_1x128", MISMATCH),
    ],
)
def test_an_integer_copy_of_a_cpp_enum(members, expected, failures):
    assert failures(MIRROR, cpp_enum(members)) == expected


def test_a_mismatch_shows_both_places_and_what_the_number_means(run):
    (finding,) = run(MIRROR, cpp_enum("No, per_1x32, per_1x128")).findings
    assert (finding.line, finding.library) == (4, ("lib_meta/csrc/enum.h", 1))
    assert "1 means `per_1x32`" in finding.message


def test_an_integer_copy_of_a_python_enum(failures):
    library = "import enum\nclass QuantType(enum.IntEnum):\n No = 0\n per_1x128 = {}"
    assert failures(MIRROR, library.format("enum.auto()")) == []
    assert failures(MIRROR, library.format(2)) == MISMATCH


def test_an_enum_that_is_alike_by_chance_is_no_copy(failures):
    engine = {
        "eng/a.py": "from enum import IntEnum\nclass Own(IntEnum):\n NO = 5\n PER_1X128 = 6",
        "eng/b.py": "import lib\nlib.QuantType(1)",
    }
    assert failures(engine, cpp_enum("No, per_1x128")) == []


def test_a_value_that_cannot_be_read_is_listed(run):
    result = run(MIRROR, cpp_enum("No, per_1x128 = ELSEWHERE"))
    assert (result.findings, [entry.line for entry in result.unresolved]) == ((), [4])


def test_a_missing_member(failures):
    engine = "from lib import QuantType\nQuantType.No.value\nQuantType.per_1x32"
    assert failures(engine, cpp_enum("No")) == [("missing-name", "lib.QuantType.per_1x32")]


@pytest.mark.parametrize("library", [cpp_enum("No, per_1x128"), "QuantType = load()"])
def test_the_enum_that_loaded_wins(library, failures):
    loaded = Loaded(enums={"lib.QuantType": {"No": 0, "per_1x128": 2}})
    assert failures(MIRROR, library) == []
    assert failures(MIRROR, library, loaded=loaded) == MISMATCH


@pytest.mark.parametrize(
    ("call", "parameters", "kind"),
    [
        ("f(1, 2)", "a, n=0, b=1, c=1", "shifted-argument"),
        ("f(1, 2)", "a, c=1", "shifted-argument"),
        ("f(1, b=2)", "a, n=0, b=1, c=1", None),
        ("f(1, n)", "a, n=0, b=1, c=1", None),
        ("f(1, 2)", "a, renamed=1, c=1", None),
        ("f(1, 2)", "a, b=1, c=1, n=0", None),
        ("f(1, 2)", "a, b=1, c=2", "changed-default"),
        ("f(1, 2)", "a, b=1, c=SIZE", "changed-default"),
        ("f(1, 2)", "a, b=2, c=1.0", None),
        ("f(1, c=3)", "a, b=1, c=2", None),
        ("f(1, **rest)", "a, b=1, c=2", None),
    ],
)
def test_silent_changes(call, parameters, kind, failures):
    engine, library = f"from lib import f\n{call}", f"SIZE = 2\ndef f({parameters}): ..."
    assert failures(engine, library) == []
    found = failures(engine, library, since="def f(a, b=1, c=1): ...")
    assert found == ([(kind, "lib.f")] if kind else [])


def test_a_try_does_not_guard_a_silent_change(failures):
    engine = "import lib\ntry:\n lib.f()\nexcept Exception:\n pass"
    found = failures(engine, "def f(a=2): ...", since="def f(a=1): ...")
    assert found == [("changed-default", "lib.f")]


def test_since_keeps_only_what_is_new(failures):
    engine = "import lib\nlib.never\nlib.lost\nlib.f(x=1, y=1)"
    found = failures(engine, "def f(): ...", since="lost = 1\ndef f(x): ...")
    assert found == [("missing-name", "lib.lost"), ("bad-keyword", "lib.f")]


def test_engine_since_sees_through_moved_code_but_not_a_lost_guard(run):
    old = "import lib\nlib.a\nhasattr(lib, 'b')"
    new = {"eng/moved.py": "import lib\n\nlib.a\nlib.b\nlib.c"}
    assert [f.symbol for f in run(new, "", engine_since=old).findings] == ["lib.b", "lib.c"]


BROKEN = {
    "import": ("from .util import gone\ndef f(): ...", "lib.util.gone"),
    "module": ("import lib.gone\ndef f(): ...", "lib.gone"),
    "lazy import": ("def f():\n from . import gone", "lib.gone"),
    "call": ("from .util import helper\ndef f(): helper(1)", "lib.util.helper"),
    "call in a callee": ("def f(): g()\ndef g(): h(1)\ndef h(): ...", "lib.ops.h"),
}


@pytest.mark.parametrize(("source", "symbol"), BROKEN.values(), ids=BROKEN)
def test_a_broken_library_matters_where_the_engine_reaches(source, symbol, run):
    library = {"lib/ops.py": source, "lib/util.py": "def helper(): ..."}
    assert run("from lib.util import helper\nhelper()", library).findings == ()
    (finding,) = run("from lib.ops import f\nf()", library).findings
    assert (finding.kind, finding.symbol, finding.guarded) == ("broken-library", symbol, False)
    assert (finding.file, finding.library.file) == ("eng/main.py", "lib/ops.py")


def test_a_broken_library_is_guarded_by_either_side(run):
    guarded = "try:\n import lib.{}\nexcept ImportError:\n pass"
    assert run("import lib.a", {"lib/a.py": guarded.format("gone")}).findings == ()
    result = run(guarded.format("a"), {"lib/a.py": "import lib.b", "lib/b.py": "import lib.gone"})
    assert [(f.guarded, f.chain) for f in result.findings] == [
        (True, ("eng/main.py:2", "lib/a.py:1", "lib/b.py:1"))
    ]


@pytest.mark.parametrize("call", ["h(1)", "g()"])
def test_a_fault_in_a_branch_of_the_library_fails_only_when_it_is_new(call, run):
    library = "def f(x):\n if x: {}\ndef g(): h(1)\ndef h({}): ..."
    engine, broken = "import lib\nlib.f(0)", library.format(call, "")
    assert [(f.symbol, f.guarded) for f in run(engine, broken).findings] == [("lib.h", True)]
    assert run(engine, broken, since=broken).findings == ()
    assert not run(engine, broken, since=library.format(call, "a")).ok


def test_a_reached_module_that_does_not_parse_is_listed(run):
    result = run("import lib.a", {"lib/a.py": "\nx = (\n"})
    assert [(entry.file, entry.symbol) for entry in result.unresolved] == [("lib/a.py", "")]


@pytest.mark.parametrize(
    ("arguments", "shifted"),
    [
        ("x, out, lse", True),
        ("x, out, self._lse", True),
        ("x, out, True", True),
        ("x, out, True, lse=lse", False),
        ("x, out, 0, lse", False),
        ("x, 0, out, lse", False),
        ("x, 0, lse, lse=lse", False),
        ("x, 0, other", False),
        ("x, out, lse, *more", False),
    ],
)
def test_an_argument_that_is_named_after_a_later_parameter(arguments, shifted, failures):
    engine = f"import lib\ndef go(self, x, out, lse, other, more):\n lib.reduce({arguments})"
    found = failures(engine, "def reduce(x, splits, out, lse=None): ...")
    assert found == [("shifted-argument", "lib.reduce")] * shifted


@pytest.mark.parametrize(
    ("wrapper", "caller", "fails"),
    [
        ("", "from eng import lib_ops as ops\nops.old()", True),
        ("# was old", "def go():\n from .lib_ops import (\n  new,\n  old,\n )", True),
        ("", "from . import lib_ops\nlib_ops.new()  # not lib_ops.old", False),
        ("", "from . import lib_ops\nif hasattr(lib_ops, 'old'):\n lib_ops.old()", False),
        ("", "try:\n from .lib_ops import old\nexcept ImportError:\n pass", False),
        ("", "from . import lib_ops\nlib_ops.old = print\nlib_ops.old()", False),
        ("", "from . import lib_ops\ndef go(lib_ops):\n lib_ops.old()", False),
        ("old = new", "from .lib_ops import old", False),
        ("from other import *", "from .lib_ops import old", False),
        ("def __getattr__(name): ...", "from .lib_ops import old", False),
    ],
)
def test_a_name_that_the_engines_own_wrapper_lacks(wrapper, caller, fails, failures):
    engine = {"eng/lib_ops.py": f"from lib import new\n{wrapper}", "eng/main.py": caller}
    assert failures(engine, "def new(): ...") == [("missing-name", "eng.lib_ops.old")] * fails


def test_the_names_of_arguments_say_nothing_where_the_callee_may_be_anothers(failures):
    engine = """
        if use_lib:
            from lib import norm
        else:
            from other import norm
        def go(x, out):
            norm(x, out)
    """
    assert failures(engine, "def norm(x, residual, out=None): ...") == []


LOOKUP = "import lib\nf = getattr(lib, 'f', None)\ndef missing():\n raise RuntimeError\n"
TRIED = "try:\n from lib import f\nexcept ImportError:\n"


@pytest.mark.parametrize(
    ("engine", "survives"),
    [
        (f"{LOOKUP}def go():\n f()", False),
        (f"{LOOKUP}def go():\n if f is None:\n  raise RuntimeError\n f()", False),
        (f"{LOOKUP}def go():\n if f is None:\n  return missing()\n f()", False),
        (f"{TRIED} f = None\ndef go():\n f()", False),
        (f"{LOOKUP}def go():\n if f is None:\n  return slowly()\n f()", True),
        (f"{LOOKUP}def go():\n if f:\n  f()", True),
        (f"{LOOKUP}def go():\n try:\n  f()\n except Exception:\n  pass", True),
        (f"{LOOKUP}def go():\n (f or lib.new)()", True),
        (f"{LOOKUP}def go():\n (f or slowly)()", True),
        (f"{LOOKUP}def inner():\n f()\ndef go():\n if f is not None:\n  inner()", True),
        (f"{LOOKUP}def go():\n f()\ndef has_it():\n return f is not None", True),
        (f"{TRIED} from lib import new as f\ndef go():\n f()", True),
        (f"{TRIED} def f(): ...\ndef go():\n f()", True),
    ],
)
def test_a_function_that_went_fails_unless_its_call_has_a_fallback(engine, survives, failures):
    library = "def new(): ..."
    assert failures(engine, library) == failures(engine, library, since=library) == []
    found = failures(engine, library, since="def f(): ...")
    assert found == ([] if survives else [("missing-name", "lib.f")])


def test_a_comparison_of_two_cells_adds_only_what_one_library_does_not_show(run):
    engine = f"{LOOKUP}def go():\n f()\n lib.g()\n lib.lost"
    found = run(engine, "def g(a=2): ...", since="lost = 1\ndef f(): ...\ndef g(a=1): ...").failures
    silent = {finding.symbol: is_silent(finding) for finding in found}
    assert silent == {"lib.f": True, "lib.g": True, "lib.lost": False}
