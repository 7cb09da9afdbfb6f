"""Breaks that a name and a signature alone do not show."""

import pytest

F = "def f(a): ..."


@pytest.mark.parametrize(
    "call",
    [
        "lib.f(1, **(dict(k=1) if x else {}))",
        "kw = {}\nif x:\n    kw['k'] = 1\nlib.f(1, **kw)",
        "kw = {}\nif x:\n    kw.update(k=1)\nlib.f(1, **kw)",
        "kw = {}\nif x:\n    kw |= {'k': 1}\nlib.f(1, **kw)",
        "def go(**kw):\n    kw |= dict(k=1)\n    lib.f(1, **kw)",
        "kw = {}\nif x:\n    kw = {'k': 1}\nlib.f(1, **kw)",
    ],
)
def test_a_keyword_that_a_branch_adds(call, failures):
    assert failures(f"import lib\n{call}", F) == [("bad-keyword", "lib.f")]
    assert failures(f"import lib\n{call}", "def f(a, k=0): ...") == []


def test_a_decorator_that_takes_a_keyword_of_its_own_keeps_the_others(failures):
    library = """
        def checked(function):
            def wrapper(*args, **kwargs):
                kwargs.pop("skip_check", False)
                return function(*args, **kwargs)
            return wrapper
        @checked
        def f(a): ...
    """
    assert failures("import lib\nlib.f(1, skip_check=True)", library) == []
    assert failures("import lib\nlib.f(1, other=True)", library) == [("bad-keyword", "lib.f")]


def test_a_method_under_a_second_name(failures):
    library = "class Wrapper:\n    def plan(self, a): ...\n    begin = plan"
    assert failures("import lib\nlib.Wrapper().begin(1)", library) == []
    assert failures("import lib\nlib.Wrapper().begin(1, 2)", library) == [
        ("bad-arity", "lib.Wrapper.begin")
    ]


@pytest.mark.parametrize(("arguments", "fails"), [("1, 2", True), ("1, 2, 3", False)])
def test_a_call_into_a_module_that_is_compiled_at_run_time(arguments, fails, failures):
    library = {
        "lib/__init__.py": """
            class Wrapper:
                def plan(self):
                    self._module = load()
                    self._module.plan(1, 2, 3)
        """,
        "csrc/plan.cu": "int Plan(A<int, 2> a, int b, int c);\n"
        "TVM_FFI_DLL_EXPORT_TYPED_FUNC(plan, Plan);",
    }
    engine = f"import lib\ndef quick(w): w._module.plan({arguments})\nquick(lib.Wrapper())"
    assert failures(engine, library) == [("bad-arity", "lib.Wrapper._module.plan")] * fails


@pytest.mark.parametrize(
    ("function", "argument", "fails"),
    [
        ("def f(n: int): return n * 2", "None", True),
        ("def f(n: int): return n * 2", "n='2'", True),
        ("def f(n: int): return n * 2", "2", False),
        ("def f(n: int): return binding.run(n)", "None", True),
        ("def f(n: int): return g(n)\ndef g(m: int): return m + 1", "None", True),
        ("def f(n: int): return g(n)\ndef g(m: int | None): return m + 1", "None", False),
        ("def f(n: int = None): return binding.run(n)", "None", False),
        ("def f(n: int): return binding.run(n or 1)", "None", False),
        ("def f(n: int):\n if n is None: return\n return n * 2", "None", False),
        ("def f(n: int | None): return binding.run(n)", "None", False),
        ("def f(n: float): return n * 2", "1", False),
    ],
)
def test_a_literal_of_the_wrong_type(function, argument, fails, failures):
    assert failures(f"import lib\nlib.f({argument})", function) == [("bad-type", "lib.f")] * fails


@pytest.mark.parametrize(
    ("returned", "later", "kind"),
    [
        ("a, a, a", "x, y = out", "bad-unpack"),
        ("a, a", "x, y = out", None),
        ("a, a", "out[2]", "bad-result"),
        ("a, a", "out.view(1)", "bad-result"),
        ("[a]", "out.view(1)", "bad-result"),
        ("a, a", "out = out[0] if isinstance(out, tuple) else out\nout.view(1)", None),
        ("a", "out.view(1)", None),
        ("a, a", "out + 1", "bad-result"),
        ("a, a", "out * 2 + out", None),
    ],
)
def test_a_result_that_is_used_later(returned, later, kind, failures):
    engine = f"import lib\nout = lib.f(1)\nother()\n{later}"
    assert failures(engine, f"def f(a): return {returned}") == [(kind, "lib.f")] * bool(kind)


@pytest.mark.parametrize(
    ("old", "new", "later", "fails"),
    [
        ("Tensor", "list[Tensor]", "out.view(1)", True),
        ("Tensor", "list[Tensor]", "other(out)", True),
        ("int", "tuple[int, int]", "1 - out", True),
        ("int", "float", "1 - out", False),
        ("Tensor", "list[Tensor]", "out[0].view(1)", False),
        ("tuple[A, B]", "tuple[A, B, C]", "x, y = out", True),
        ("tuple[A, B]", "Tensor", "x, y = out", True),
        ("tuple[A, B]", "tuple[A, B, C]", "out[0]", False),
    ],
)
def test_a_result_whose_declared_type_has_changed(old, new, later, fails, failures):
    before, after = (f"def f() -> {kind}: return g{n}()" for n, kind in enumerate((old, new)))
    engine = f"import lib\nout = lib.f()\n{later}"
    assert failures(engine, after, since=before) == [("changed-result", "lib.f")] * fails


@pytest.mark.parametrize(
    ("new", "fails"),
    [("tmp, out, lse", True), ("lse, out", True), ("out, lse, tmp", False), ("tmp, lse", False)],
)
def test_an_element_of_a_result_that_has_moved(new, fails, failures):
    before, after = (f"def f(out, lse, tmp): return {each}" for each in ("out, lse", new))
    engine = "import lib\nlib.f(1, 2, 3)[0]"
    assert failures(engine, after, since=before) == [("changed-result", "lib.f")] * fails


@pytest.mark.parametrize(
    ("use", "new", "fails"),
    [
        ("out[-1]", "a, b, c", True),
        ("out[-1]", "a, b.max(), c", True),
        ("out[-1]", "c, a, b", False),
        ("*_, last = out", "a, b, c", True),
        ("first, *_ = out", "a, b, c", False),
        ("other(*out)", "a, b, c", True),
        ("other(*out)", "a, c", False),
        ("print(*out)", "a, b, c", False),
        ("lib.g(*out)", "a, b, c", False),
        ("if len(out) == 2: other(*out)", "a, b, c", False),
    ],
)
def test_a_result_whose_length_has_changed(use, new, fails, failures):
    before, after = (f"def g(*x): ...\ndef f(a, b, c): return {each}" for each in ("a, b", new))
    engine = f"import lib\nout = lib.f(1, 2, 3)\n{use}"
    assert failures(engine, after, since=before) == [("changed-result", "lib.f")] * fails


@pytest.mark.parametrize(
    ("use", "kinds"),
    [
        ("lib.f(1)[-2]", []),
        ("lib.f(1)[-3]", ["bad-result"]),
        ("*_, a, b, c = lib.f(1)", ["bad-unpack"]),
    ],
)
def test_an_index_from_the_end_of_a_result(use, kinds, failures):
    assert [kind for kind, _ in failures(f"import lib\n{use}", "def f(a): return a, a")] == kinds


@pytest.mark.parametrize(("library", "fails"), [(F, False), (f"{F}\nnew = 1", True)])
@pytest.mark.parametrize("test", ["generation() == '2'", "GENERATION != '1'"])
def test_a_generation_that_the_engine_names_by_what_the_library_has(test, library, fails, failures):
    probe = """
        def generation():
            if not installed():
                return None
            try:
                from lib import new
            except ImportError:
                return "1"
            return "2"
    """
    user = f"""
        import lib
        from eng.probe import generation
        GENERATION = generation()
        def go():
            if {test}:
                lib.f(1, k=2)
    """
    engine = {"eng/probe.py": probe, "eng/user.py": user}
    assert failures(engine, library) == [("bad-keyword", "lib.f")] * fails


@pytest.mark.parametrize(
    ("asked", "fails"), [(["lib"], True), (["vendor_lib"], False), (["lib", "vendor-lib"], False)]
)
def test_a_renamed_distribution(asked, fails, failures):
    library = {"lib/__init__.py": F, "v-1.dist-info/METADATA": "Name: vendor-lib\nVersion: 1"}
    engine = "from importlib.metadata import version\n"
    engine += "".join(f"version({name!r})\n" for name in asked)
    assert failures(engine, library) == [("missing-distribution", "lib")] * fails


def test_a_feature_that_can_only_raise_is_unavailable_and_fails_if_strict(run):
    engine = """
        import lib
        _g = getattr(lib, "g", None)
        def go():
            if _g is None:
                raise RuntimeError("too old")
            return _g()
    """
    (finding,) = run(engine, F).findings
    assert (finding.unavailable, finding.fails) == (True, False)
    assert [f.symbol for f in run(engine, F, strict=True).failures] == ["lib.g"]


@pytest.mark.parametrize(
    "engine",
    [
        "import lib\n_g = getattr(lib, 'g', None)\ndef go(): return _g() if _g else slow()",
        "try:\n from lib import g\n g()\nexcept ImportError:\n pass",
    ],
)
def test_a_feature_with_a_fallback_is_not_unavailable(engine, run):
    (finding,) = run(engine, F, strict=True).findings
    assert (finding.unavailable, finding.fails) == (False, False)
