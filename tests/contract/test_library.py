"""Each way in which a library offers a name."""

import pytest

from kmatrix.contract import Loaded

F = "def f(a, k=0): ..."
SETUP = "setup(ext_modules=[CUDAExtension(name='lib._C')])"


def native(body, init="from ._C import f", before=""):
    cpp = f"{before}\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{\n{body}\n}}"
    return {"setup.py": SETUP, "lib/__init__.py": init, "csrc/api.cpp": cpp}


ARGS = 'py::arg("a"), py::arg("k") = 0'
OFFERS = {
    "star chain": {
        "lib/__init__.py": "from .a import *",
        "lib/a.py": "from .ns.b import *",
        "lib/ns/b.py": F,
    },
    "cycle of stars": {"lib/__init__.py": "from .a import *", "lib/a.py": f"from . import *\n{F}"},
    "__all__": {"lib/__init__.py": "from .a import *", "lib/a.py": f"__all__ = ['f']\n{F}"},
    "alias": "def g(a, k=0): ...\nf = g",
    "inside try": f"try:\n {F}\nexcept AttributeError:\n pass",
    "redefined": f"def f(): ...\n{F}",
    "decorated stub": "def op(name):\n def deco(fn):\n  def w(*args, **kwargs): ...\n  return w\n"
    f" return deco\n@op('x')\n{F}",
    "class": "class Base:\n def __init__(self, a, k=0): ...\nclass f(Base): ...",
    "dataclass": "from dataclasses import dataclass\n@dataclass\nclass f:\n a: int\n k: int = 0",
    "bound method": "class A:\n def m(self, a, k=0): ...\nf = A().m\none = A()\nf = one.m",
    "stub file": {"lib/__init__.py": "from ._C import f", "lib/_C.pyi": F},
    "lazy table": {
        "lib/__init__.py": "_LAZY = {'f': '.a'}\ndef __getattr__(name): return load(_LAZY[name])",
        "lib/a.py": F,
    },
    "pybind": native(f'm.def("f", &f, "doc", {ARGS});'),
    "pybind beside the package": native(f'm.def("f", &f, {ARGS});', "from lib_cpp import f")
    | {"setup.py": "CUDAExtension('lib_cpp')"},
    "pybind literals": native('m.def("f", &f, "a"_a, "k"_a = 0);'),
    "pybind alias": native(f'm.def("g", &g, {ARGS});\nm.attr("f") = m.attr("g");'),
    "pybind macro": native("BIND;", before=f'#define BIND \\\n m.def("f", \\\n &f, {ARGS});'),
    "pybind class": native(f'py::class_<F>(m, "f").def(py::init<int, int>(), {ARGS});'),
    "pybind submodule": native(
        f'auto sub = m.def_submodule("s");\nsub.def("f", &f, {ARGS});',
        "from ._C import s\nf = s.f",
    ),
}


@pytest.mark.parametrize("library", OFFERS.values(), ids=OFFERS)
def test_a_function_is_found_with_its_signature(library, run):
    result = run("import lib\nlib.f(1, k=2)\nlib.f(1, z=2)\nlib.f()\nlib.absent", library)
    found = [(f.kind, f.line) for f in result.findings]
    assert found == [("bad-keyword", 3), ("bad-arity", 4), ("missing-name", 5)]
    assert result.unresolved == ()


LACKS = {
    "not in __all__": {"lib/__init__.py": "from .a import *", "lib/a.py": f"__all__ = []\n{F}"},
    "deleted": f"{F}\ndel f",
    "for types only": f"if TYPE_CHECKING:\n {F}",
    "absent binary's star": "if find_spec('lib_'):\n from lib_ import *",
    "import that fails quietly": "try:\n from .gone import f\nexcept ImportError:\n pass",
    "None": "f = None",
    "a module": {"lib/f.py": ""},
    "not re-exported": native('m.def("f", &f);', "from . import _C"),
}


@pytest.mark.parametrize(
    "library", ["if (f := load()):\n pass", "x = [f := n for n in y]", "for f in y:\n pass"]
)
def test_a_name_that_an_expression_or_a_loop_binds(library, failures):
    engine = "from lib import f, local"
    library += "\ndef g():\n return (local := 1)"
    assert failures(engine, library) == [("missing-name", "lib.local")]


@pytest.mark.parametrize("library", LACKS.values(), ids=LACKS)
def test_a_function_is_not_there(library, failures):
    assert failures("import lib\nlib.f(1)", library) == [("missing-name", "lib.f")]


@pytest.mark.parametrize(
    ("call", "fits"),
    [
        ("f(1, 2, c=3)", True),
        ("f(1, b=2, c=3)", True),
        ("f(*(1, 2), c=3)", True),
        ("f(*rest, c=3)", True),
        ("f(1, 2, 3)", False),
        ("f(1, 2)", False),
        ("f(1, 2, b=2, c=3)", False),
        ("f(*rest)", False),
    ],
)
def test_arity(call, fits, failures):
    found = failures(f"from lib import f\n{call}", "def f(a, /, b, *, c): ...")
    assert found == ([] if fits else [("bad-arity", "lib.f")])


@pytest.mark.parametrize("function", ["&f", "[](int a, const T<int, 2>& b) {}"])
def test_pybind_without_named_arguments_takes_no_keywords(function, run):
    library = native(f'm.def("f", {function});', before="void f(int a, int b) {}")
    result = run("import lib\nlib.f(1, 2)\nlib.f(1, b=2)\nlib.f(1)", library)
    assert [(f.kind, f.line) for f in result.findings] == [("bad-keyword", 3), ("bad-arity", 4)]
    assert result.findings[0].library == ("csrc/api.cpp", 3)


def test_a_binding_in_a_comment_does_not_count(failures):
    library = native('// m.def("f", &f);\n/* m.def("f", &f); */', "from . import _C")
    assert failures("from lib._C import f", library) == [("missing-name", "lib._C.f")]


@pytest.mark.parametrize("binary", [b"\0f\0", b"\0__tvm_ffi_f\0g\0"])
def test_a_binary_shows_its_names_and_no_more(binary, run):
    library = {"lib/__init__.py": "_C = load()", "lib/_C.so": binary}
    result = run("import lib\nlib._C.f(1)\nlib._C.g", library)
    assert [f.symbol for f in result.findings] == ["lib._C.g"]
    assert [entry.symbol for entry in result.unresolved] == ["lib._C.f"]


def test_a_module_is_not_a_package(failures):
    engine = "from lib.rope.rope import f"
    assert failures(engine, {"lib/rope/rope.py": F}) == []
    assert failures(engine, {"lib/rope.py": F}) == [("missing-module", "lib.rope.rope")]


def test_modules_that_the_library_puts_in_sys_modules(failures):
    hook = "import sys\nOLD = {'old': 'new.home'}\nsys.meta_path.insert(0, Finder())"
    library = {"lib/__init__.py": hook, "lib/new/home.py": F}
    assert failures("from lib.old import f\nf(1)", library) == []
    assert failures("from lib.old import f\nf()", library) == [("bad-arity", "lib.old.f")]
    assert failures("import lib.other", library) == [("missing-module", "lib.other")]


@pytest.mark.parametrize(
    "library",
    [
        "def __getattr__(name): return getattr(backend, name)",
        "from numpy import *",
        "globals().update(things)",
        "def give(fn):\n def w(*args): return fn(1, *args)\n return w\n@give\ndef f(x): ...",
    ],
)
def test_what_cannot_be_told_is_listed(library, run):
    result = run("import lib\nlib.f()", library)
    assert result.findings == ()
    assert "lib.f" in {entry.symbol for entry in result.unresolved}


OPERATORS = {
    "by call": "def impl(a, k=0): ...\ndirect_register_custom_op('f', impl, [])",
    "by decorator": "@torch.library.custom_op('lib::f', mutates_args=())\ndef impl(a, k=0): ...",
    "by schema": "ops.define('f(Tensor(a!) a, int k=0) -> ()')",
    "by its own decorator": "@compile_ops('m')\ndef f(a: Tensor, k=0): ...",
    "with a dummy": "SCHEMA = '(Tensor dummy, '\n@compile_ops('m')\ndef f(k: int = 0): ...",
    "in C++": {"csrc/a.cpp": 'TORCH_LIBRARY(lib, m) { m.def("f(Tensor a, int k=0) -> ()"); }'},
}


@pytest.mark.parametrize("library", OPERATORS.values(), ids=OPERATORS)
def test_torch_operators(library, run):
    engine = "import torch\nops = torch.ops.lib\nops.f(1, k=2)\nops.f.default()\ntorch.ops.lib.g"
    found = [(f.kind, f.symbol) for f in run(engine, library).findings]
    assert found == [("bad-arity", "torch.ops.lib.f"), ("missing-name", "torch.ops.lib.g")]


def test_what_loaded_overrides_what_was_read(failures):
    engine, library = "import lib\nlib.f(1, z=1)\nlib.made\nlib.lost", f"{F}\nlost = 1"
    bad_call = ("bad-keyword", "lib.f")
    assert failures(engine, library) == [bad_call, ("missing-name", "lib.made")]
    loaded = Loaded(names={"lib": ["f", "made"]})
    assert failures(engine, library, loaded=loaded) == [bad_call, ("missing-name", "lib.lost")]


@pytest.mark.parametrize(
    ("engine", "library", "since", "became"),
    [
        ("from lib.a import f", {"lib/b/a.py": F}, None, "lib.b.a"),
        ("from lib import f", {"lib/a.py": F}, None, "lib.a.f"),
        ("from lib import get_row_tensor", "get_rows_tensor = 1", None, "lib.get_rows_tensor"),
        ("from lib import gemm_fp8_nt", "gemm_fp4_nt = 1", None, ""),
        ("from lib import f", "def other(a, k=0): ...", F, "lib.other"),
        ("from lib import f", {"lib/__init__.py": "def g(a, k=0): ...", "lib/a.py": F}, F, "lib.g"),
    ],
)
def test_what_a_name_became(engine, library, since, became, run):
    assert [f.became for f in run(engine, library, since=since).findings] == [became]
