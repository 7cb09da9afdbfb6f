"""Whether an engine survives a library that lacks `lib.new`."""

import pytest

LIBRARY = {"lib/__init__.py": "def old(a): ...", "lib/pkg/__init__.py": ""}
PROBE = """
def has_new():
    try:
        from lib import new
    except ImportError:
        return False
    return True
"""
USE = "def use():\n from lib import new\n"

GUARDED = {
    "except": "try:\n from lib import new\nexcept ImportError:\n new = None",
    "bare except": "try:\n import lib.new\nexcept:\n pass",
    "suppress": "import contextlib\nwith contextlib.suppress(ImportError):\n import lib.new",
    "hasattr": "import lib\nif hasattr(lib, 'new'):\n lib.new()",
    "hasattr and": "import lib\nx = hasattr(lib, 'new') and lib.new()",
    "early return": "import lib\ndef go():\n if not hasattr(lib, 'new'):\n  return\n lib.new()",
    "default": "import lib\nf = getattr(lib, 'new', None)\nif f is not None:\n f(1)",
    "all": "import lib\nif all(hasattr(lib, n) for n in ('old', 'new')):\n lib.new()",
    "flag after a loop": "import lib\nok = hasattr(lib, 'new')\nfor x in y: z()\nif ok: lib.new()",
    "find_spec": "from importlib.util import find_spec\nif find_spec('lib.new'):\n import lib.new",
    "types only": "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n from lib import new",
    "new path, then old": "try:\n from lib import new\nexcept ImportError:\n from lib import old",
    "fallback not needed": "try:\n from lib import old\nexcept ImportError:\n from lib import new",
    "another signature": "import lib\ntry:\n lib.old(1, 2)\nexcept TypeError:\n lib.old(1)",
    "signature probe": "import inspect, lib\n"
    "if 'k' in inspect.signature(lib.old).parameters:\n lib.old(1, k=2)",
    "flag": "try:\n from lib import new\n OK = True\nexcept ImportError:\n OK = False\n"
    "def go():\n if OK:\n  from lib import new",
    "probe function": PROBE + "def go():\n if has_new():\n  from lib import new",
    "probe in the caller": PROBE + USE + "def go():\n if has_new():\n  use()",
    "probe on self": PROBE + "class A:\n def __init__(self): self.ok = has_new()\n"
    " def go(self):\n  if self.ok: self.use()\n def use(self):\n  from lib import new",
    "probe in another file": {
        "eng/a.py": PROBE,
        "eng/b.py": "from .a import has_new\nif has_new():\n from lib import new",
    },
    "probe in another file's caller": {
        "eng/a.py": PROBE + USE,
        "eng/b.py": "from .a import has_new, use\ndef go():\n if has_new():\n  use()",
    },
    "caller catches": USE + "def go():\n try:\n  use()\n except Exception:\n  pass",
    "caller in another file catches": {
        "eng/a.py": USE,
        "eng/b.py": "from .a import use\ndef go():\n try:\n  use()\n except ImportError:\n  pass",
    },
}
UNGUARDED = {
    "except that raises": "try:\n from lib import new\nexcept ImportError:\n raise OSError",
    "wrong exception": "try:\n from lib import new\nexcept ModuleNotFoundError:\n pass",
    "import error, bad call": "try:\n import lib\n lib.old()\nexcept ImportError:\n pass",
    "import error, attribute": "try:\n import lib\n lib.new\nexcept ImportError:\n pass",
    "hasattr that raises": "import lib\nif not hasattr(lib, 'new'):\n raise OSError\nlib.new()",
    "hasattr, bad call": "import lib\nif hasattr(lib, 'old'):\n lib.old()",
    "else of hasattr": "import lib\nif hasattr(lib, 'new'):\n pass\nelse:\n lib.new()",
    "probe or anything": "import lib\nif hasattr(lib, 'new') or x:\n lib.new()",
    "platform": "if is_rocm():\n from lib import new",
    "installed": "from importlib.util import find_spec\nif find_spec('lib'):\n import lib.new",
    "parent of find_spec": "from importlib.util import find_spec\nfind_spec('lib.new.deeper')",
    "both paths absent": "try:\n import lib.newer\nexcept ImportError:\n import lib.new",
    "later call": "try:\n def go():\n  from lib import new\nexcept ImportError:\n pass",
    "partial": "import functools, lib\ntry:\n f = functools.partial(lib.old, k=1)\nexcept:\n pass",
    "flag set in a loop": "def go():\n seen = False\n for x in y:\n  if seen:\n"
    "   from lib import new\n  seen = True",
    "set on first use": "class A(Base):\n def go(self):\n  if self.f is None:\n"
    "   from lib import new\n   self.f = new",
    "flag set elsewhere": "ON = False\ndef go():\n if ON:\n  from lib import new",
    "probe that gates nothing": PROBE + USE,
    "one caller of two": PROBE + USE + "def a():\n if has_new(): use()\ndef b(): use()",
    "passed on": PROBE + USE + "def a():\n if has_new(): use()\nregister(use)",
}


@pytest.mark.parametrize("engine", GUARDED.values(), ids=GUARDED)
def test_guarded(engine, run):
    result = run(engine, LIBRARY)
    assert result.findings
    assert result.failures == ()


@pytest.mark.parametrize("engine", UNGUARDED.values(), ids=UNGUARDED)
def test_unguarded(engine, run):
    assert len(run(engine, LIBRARY).failures) == 1


def test_a_feature_test_that_passes_protects_nothing(failures):
    engine = PROBE + "def go():\n if has_new():\n  from lib import newer"
    assert failures(engine, "") == []
    assert failures(engine, "new = 1") == [("missing-name", "lib.newer")]


def test_only_the_alternative_that_is_taken_is_judged(run):
    engine = "try:\n from lib import a as f\nexcept ImportError:\n from lib import b as f\nf(1)"
    assert run(engine, "def a(x): ...\ndef b(): ...").findings == ()
    assert [f.symbol for f in run(engine, "def b(): ...").failures] == ["lib.b"]


def test_a_keyword_that_a_feature_test_adds_is_passed_only_if_it_passes(run):
    engine = """
        import inspect, lib
        extra = {}
        if "k" in inspect.signature(lib.old).parameters:
            extra["k"] = 1
        lib.old(1, **extra)
    """
    result = run(engine, LIBRARY)
    assert (result.findings, result.unresolved) == ((), ())
