"""A failure is certain: code that works passes, and its broken twin still fails."""

import pytest

LIBRARY = """
    from dataclasses import KW_ONLY, dataclass, field
    from elsewhere import inject

    class Box:
        def size(self): ...
    class Decode:
        def run(self, q): ...
    class Prefill:
        def run(self, q, k): ...
    class Task:
        @inject
        def store(self, stage, *, value): ...
    class Auto:
        def __init__(self):
            raise OSError("use Auto.load")
    @dataclass
    class Split:
        a: int
        _: KW_ONLY
        b: int = 0
    @dataclass
    class Marked:
        a: int
        b: int = field(default=0, kw_only=True)
    def f(x): ...
    def g(x, y=0): ...
"""
HOOK = "def __getattr__(name):\n if name in LAZY:\n  return load(name)\n raise AttributeError"
CHOSEN = "if a:\n  w = lib.Decode()\n else:\n  w = lib.Prefill()\n"
REPLACED = "kw = {}\n if a:\n  kw['k'] = 1\n lib.Decode().run(b, **kw)\n"
# The body of a function with the parameters `a` and `b`: as it works, and with one fault.
TWINS = {
    "the same test again": (f"{CHOSEN} if a:\n  w.run(1)", f"{CHOSEN} if a:\n  w.run(1, 2)"),
    "another test": (f"{CHOSEN} if b:\n  w.run(1)", f"{CHOSEN} if b:\n  w.run(1, 2, 3)"),
    "an object from elsewhere": (
        "if a:\n  b = lib.Box()\n if other():\n  b.dim()",
        "if a:\n  b = lib.Box()\n if a:\n  b.dim()",
    ),
    "an object that is made on demand": (
        "if b is None and a:\n  b = lib.Box()\n if other():\n  b.dim()",
        "if b is None:\n  b = lib.Box()\n if other():\n  b.dim()",
    ),
    "isinstance in an expression": (
        "b = lib.Box()\n return b.get(1) if isinstance(b, dict) else b.size()",
        "b = lib.Box()\n return b.size() if isinstance(b, dict) else b.get(1)",
    ),
    "a dict that two calls share": (
        "kw = {}\n if a:\n  kw['y'] = 1\n if b:\n  lib.g(1, **kw)\n else:\n  lib.f(1, **kw)",
        "kw = {}\n if a:\n  kw['y'] = 1\n if a:\n  lib.f(1, **kw)\n else:\n  lib.g(1, **kw)",
    ),
    "a method that the engine replaces": (f"{REPLACED} other().run = print", REPLACED),
    "another package's decorator": ("lib.Task().store(value=1)", "lib.Task().load(value=1)"),
    "KW_ONLY": ("lib.Split(1, b=2)", "lib.Split(1, 2)"),
    "a keyword-only field": ("lib.Marked(1, b=2)", "lib.Marked(1, 2)"),
}


@pytest.mark.parametrize(("works", "fails"), TWINS.values(), ids=TWINS)
def test_only_the_broken_twin_fails(works, fails, run):
    def failing_lines(body):
        return {f.line for f in run(f"import lib\ndef go(a, b):\n {body}\n", LIBRARY).failures}

    assert failing_lines(works) == set()
    assert len(failing_lines(fails)) == 1


def test_a_factory_class_stands_for_what_it_makes(failures):
    engine = "from lib import Auto, Box\ndef go(a: Auto, b: Box): a.width, b.width"
    assert failures(engine, LIBRARY) == [("missing-name", "lib.Box.width")]


@pytest.mark.parametrize(
    ("base", "expected"),
    [("Descriptor", []), ("object", [("missing-name", "lib.Setting.lower")])],
)
def test_a_descriptor_stands_for_what_it_returns(failures, base, expected):
    library = f"""
        class Descriptor:
            def __get__(self, instance, owner): ...
        class Setting({base}): ...
    """
    engine = """
        from lib import Setting
        class Config:
            level = Setting()
            def is_on(self):
                return self.level.lower() == "on"
    """
    assert failures(engine, library) == expected


def test_a_doubtful_use_is_listed_and_not_counted_as_checked(run):
    result = run("import lib\nlib.f(1)\nlib.Task().store(value=1)", LIBRARY)
    assert [(entry.line, "decorator" in entry.reason) for entry in result.unresolved] == [(3, True)]
    assert (result.uses, result.checked) == (3, 2)


def test_a_module_in_either_of_two_places_is_judged_where_it_is(failures):
    engine = """
        def go(a):
            try:
                from lib.new import ops
            except ImportError:
                from lib import ops
            if a:
                ops.gone()
    """
    assert failures(engine, {"lib/ops.py": ""}) == [("missing-name", "lib.ops.gone")]


@pytest.mark.parametrize(("test", "fails"), [("hasattr(lib, 'gone')", False), ("a", True)])
def test_a_function_that_is_handed_on_under_a_test_is_guarded_by_it(test, fails, failures):
    engine = f"import lib\ndef use(): lib.gone()\ndef pick(a):\n if {test}:\n  return use"
    assert bool(failures(engine, LIBRARY)) == fails


@pytest.mark.parametrize(("package", "count"), [("lib", 2), ("other", 0)])
def test_an_enum_that_copies_another_package_is_not_compared(package, count, failures):
    library = "import enum\nclass ActType(enum.IntEnum):\n Gelu = 0\n Silu = 1"
    files = {
        "eng/copy.py": f"from enum import IntEnum\nfrom {package} import ActType\n"
        f"class Act(IntEnum):\n # As ActType in {package}.\n SILU = 0\n GELU = 1",
        "eng/main.py": "import lib\nlib.ActType(0)",
    }
    assert len(failures(files, library)) == count


@pytest.mark.parametrize(
    ("version", "state"), [("1.9", "guarded"), ("2.1", "failing"), (None, "unresolved")]
)
def test_a_test_of_the_version_is_decided_by_the_metadata(version, state, run):
    engine = "import lib\nif parse(lib.__version__) >= parse('2.0'):\n    lib.gone()"
    library = {"lib/__init__.py": "__version__ = compute()"}
    if version:
        library[f"lib-{version}.dist-info/METADATA"] = f"Name: lib\nVersion: {version}\n"
    result = run(engine, library)
    states = ["guarded" if finding.guarded else "failing" for finding in result.findings]
    assert states + ["unresolved" for _ in result.unresolved] == [state]


@pytest.mark.parametrize(
    ("library", "fails"),
    [
        ("init_api('ops', __name__)", False),
        ("logger = getLogger(__name__)", True),
        ("__getattr__ = deprecated(__name__, NAMES)", False),
        ("for name in NAMES:\n globals()[name] = make(name)", False),
        ("for name in NAMES:\n globals()[name] = wrap(globals()[name])", True),
        (f"LAZY = frozenset({{'f'}})\n{HOOK}", True),
        (f"LAZY = {{name for name in find('ops')}}\n{HOOK}", False),
    ],
)
def test_a_name_is_missing_only_if_nothing_may_make_it(library, fails, failures):
    assert failures("from lib import gone", library) == [("missing-name", "lib.gone")] * fails


def test_a_meaningless_name_does_not_show_a_shifted_argument(failures):
    library = "def f(x, y=0, scale=1): ..."
    assert failures("import lib\nlib.f(y)", library) == []
    assert failures("import lib\nlib.f(a, scale)", library) == [("shifted-argument", "lib.f")]


def test_the_library_s_errors_are_grouped_by_cause_and_come_last(run):
    calls = "".join(f"def f{n}(a):\n    if a: inner(1)\n" for n in range(3))
    result = run(
        "import lib\nlib.f0(1); lib.f1(1); lib.f2(1)\nlib.f0()", f"def inner(): ...\n{calls}"
    )
    found = [(f.kind, f.fails, f.repeats) for f in result.findings]
    assert found == [("bad-arity", True, 0), ("broken-library", False, 2)]
