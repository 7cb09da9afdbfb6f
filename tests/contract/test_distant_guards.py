"""Guards that take more than a look at the nearest `try` or `if`."""

import pytest

F = "def f(a, k=0): ...\n"
CONVERTS = (
    "def load():\n try:\n  from lib import g\n except ImportError:\n  raise RuntimeError('no')\n"
)
KERNEL = {"eng/kernel.py": "from lib import g\nrun = 1"}
TRIES_KERNEL = "try:\n from eng.kernel import run\nexcept ImportError:\n run = None\n"
PARAMETERS = "import inspect, lib\nnames = inspect.signature(lib.f).parameters\n"

GUARDS = {
    "the converted exception": f"{CONVERTS}try:\n load()\nexcept RuntimeError:\n pass",
    "around a constructor": "class A:\n def __init__(self):\n  from lib import g\n"
    "try:\n A()\nexcept Exception:\n pass",
    "around a module's import": KERNEL | {"eng/main.py": TRIES_KERNEL},
    "around a relative import": KERNEL
    | {"eng/__init__.py": "try:\n from . import kernel\nexcept ImportError:\n pass"},
    "typing_extensions": "from typing_extensions import TYPE_CHECKING\n"
    "if TYPE_CHECKING:\n from lib import g",
    "dir": "import lib\nif 'g' in dir(lib): lib.g()",
    "a list of absent names": "import lib\ndef run():\n"
    " absent = [n for n in ('f', 'g') if not hasattr(lib, n)]\n if absent: return\n lib.g()",
    "a subset": f"{PARAMETERS}if {{'a', 'z'}} <= set(names): lib.f(1, z=1)",
    "issubset": f"{PARAMETERS}if {{'z'}}.issubset(names): lib.f(1, z=1)",
    "keys": f"{PARAMETERS}if 'z' in names.keys(): lib.f(1, z=1)",
    "get": f"{PARAMETERS}if names.get('z') is not None: lib.f(1, z=1)",
    "co_varnames": "import lib\nif 'z' in lib.f.__code__.co_varnames: lib.f(1, z=1)",
}
NOT_GUARDS = {
    "the exception before it was converted": f"{CONVERTS}try:\n load()\nexcept ImportError:\n pass",
    "another exception": f"{CONVERTS}try:\n load()\nexcept ValueError:\n pass",
    "a handler that asserts": "try:\n from lib import g\nexcept ImportError:\n assert False",
    "a handler whose helper raises": "def stop():\n raise SystemExit(1)\n"
    "try:\n from lib import g\nexcept ImportError:\n stop()",
    "one importer of two": KERNEL
    | {"eng/main.py": TRIES_KERNEL, "eng/other.py": "def go():\n from .kernel import run"},
    "an importer, beside a registry": KERNEL
    | {"eng/main.py": TRIES_KERNEL, "eng/other.py": "MODULES = ['eng.kernel']"},
    "an inherited constructor": "class A:\n def __init__(self):\n  from lib import g\n"
    "class B(A): ...\ntry:\n A()\nexcept Exception:\n pass",
    "a subset that holds": f"{PARAMETERS}if {{'a', 'k'}} <= set(names): lib.f(1, z=1)",
}


@pytest.mark.parametrize("engine", GUARDS.values(), ids=GUARDS)
def test_the_engine_survives(engine, run):
    assert {finding.guarded for finding in run(engine, F).findings} == {True}


@pytest.mark.parametrize("engine", NOT_GUARDS.values(), ids=NOT_GUARDS)
def test_the_engine_does_not_survive(engine, run):
    assert len(run(engine, F).failures) == 1
