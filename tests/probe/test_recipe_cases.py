"""No case of a recipe counts as passed unless it ran. These use the real probe in this Python."""

import random
import subprocess
import sys
from textwrap import dedent, indent

import pytest

from kmatrix.console.progress import live_progress
from kmatrix.host.log import Activity
from kmatrix.probe_client import protocol
from kmatrix.probe_client.python import Python
from kmatrix.store import Store
from probe import library
from tests.support import gpus
from tests.support.workspace import ROOT, checks, write_files

pytestmark = pytest.mark.heavy

FILES = {
    "compile": "checks/compile.py",
    "audit": "checks/audit.py",
    "contract": "checks/contract.py",
    "kernels-cpu": "checks/kernels_cpu.py",
    "kernels-gpu": "checks/kernels_gpu.py",
}
SKIPS = "from unittest import SkipTest\ndef check_skips(context): raise SkipTest('not here')\n"
WRONG = "def check_x(context):\n    assert False, 'it ran'\n"


@pytest.fixture
def probe(tmp_path, monkeypatch):
    """Return a function that runs one check on a recipe's files, and returns the probe's answer."""
    write_files(tmp_path / "site", {"tiny/__init__.py": ""})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))

    def run(kind, files, archs=("gfx942",)):
        recipe = {
            name: content if isinstance(content, bytes) else content.encode()
            for name, content in ({FILES["compile"]: SKIPS} | files).items()
        }
        job = {
            "check": "compile" if kind == "audit" else kind,
            "module": "tiny",
            "owns": ["tiny"],
            "archs": list(archs),
            "arch_variable": "",
            "timeout": 60,
            "core": [],
            "copies": [],
        }
        python = Python(sys.executable, Store(tmp_path / "store"))
        path = tmp_path / "log"
        with live_progress() as progress, Activity("test", progress).logged("probe", path) as log:
            return protocol.ask(python, job, recipe, log)

    return run


def failures(answer):
    return {c["name"]: c["reason"] for c in answer["cases"] if c["status"] == "failed"}


def outcomes(answer):
    return {case["name"]: case["status"] for case in answer["cases"]}


SIBLING = """
def check_imported(c): raise AssertionError("it ran")
def check_starred(c): raise AssertionError("it ran")
def check_also_called(context): raise AssertionError("it ran")
def check_twice_there(c): raise AssertionError("lost")
def check_twice_there(c): pass
def check_shadowed(c): raise AssertionError("lost")
class Base:
    def check_inherited(self, context): pass
"""
EVERY_KIND = """
import contextlib, functools, os, sys
from .common import check_imported, check_also_called
from .common import *

def wrong(context, n=0): assert False, "it ran"
def unused(context): check_also_called(context)
def hides(function):
    return functools.wraps(function)(lambda context: function(context))

def check_generator(context): yield
async def check_async(context): pass
async def check_async_generator(context): yield
@hides
async def check_decorated(context): pass
@contextlib.contextmanager
def check_manager(context): yield
@(lambda function: None)
def check_swallowed(context): pass
def check_lazy(context): return map(wrong, [context])
def check_false(context): return False
def check_exits(context): sys.exit(0)
def check_vanishes(context): os._exit(0)
if True:
    def check_if(context): wrong(context)
if False:
    def check_never(context): pass
try:
    from .absent import check_optional
except ImportError:
    def check_except(context): wrong(context)
with contextlib.nullcontext():
    def check_with(context): wrong(context)
for n in (1, 2):
    globals()[f"check_made_{n}"] = functools.partial(wrong, n=n)
    def check_loop(context): pass
check_assigned = functools.partial(wrong, n=1)
def check_twice(context): wrong(context)
def check_twice(context): pass
def check_shadowed(context): pass
def check_deleted(context): pass
del check_deleted
class Suite(Base):
    def check_method(self, context): pass
def outer():
    def check_nested(context): pass
"""
REASONS = {
    "it ran": "imported starred also_called if except with made_1 made_2 assigned",
    "has not run": "generator async async_generator decorated manager lazy",
    "cannot be called": "swallowed",
    "returned False": "false",
    "SystemExit": "exits",
    "no result": "vanishes",
    "did not reach it": "never optional",
    "defined again or deleted": "loop twice twice_there shadowed deleted",
    "method": "method inherited",
    "inside another function": "nested",
}


@pytest.mark.parametrize("kind", FILES)
def test_every_case_runs_or_fails_by_name(probe, kind):
    found = failures(probe(kind, {FILES[kind]: EVERY_KIND, "checks/common.py": SIBLING}))
    expected = {name: reason for reason, names in REASONS.items() for name in names.split()}
    assert set(found) == set(expected)
    assert not {name: found[name] for name in found if expected[name] not in found[name]}


def test_helpers_and_sound_cases_are_left_alone(probe):
    cases = """
        import asyncio, functools
        from subprocess import check_call, check_output
        from .common import check_shape

        check_limit = 3
        def retry(function):
            return lambda context: function(context)
        def make(n):
            def check_size(context): check_shape(n)
            return check_size
        class Helper:
            def check_rows(self): pass

        def check_plain(context): Helper().check_rows()
        def check_wrapped(context): return True
        check_wrapped = retry(check_wrapped)
        check_made = make(1)
        @(lambda function: functools.wraps(function)(lambda c: asyncio.run(function(c))))
        async def check_driven(context): pass
        if check_limit:
            def check_either(context): pass
        else:
            def check_either(context): assert False
    """
    files = {FILES["kernels-cpu"]: dedent(cases), "checks/common.py": "def check_shape(n): pass"}
    names = ["plain", "wrapped", "made", "driven", "either"]
    assert outcomes(probe("kernels-cpu", files)) == dict.fromkeys(names, "passed")


@pytest.mark.parametrize("seed", range(3))
def test_a_case_under_any_nest_of_blocks_is_never_lost(probe, seed):
    chance = random.Random(seed)
    blocks = ["if True:", "if False:", "for _ in (1,):", "for _ in ():", "for _ in (1, 2):"]
    blocks += ["class A:", "def f():", "with open(__file__):", "while False:"]
    source = ""
    for number in range(12):
        text = WRONG.replace("check_x", f"check_{number}")
        for block in chance.choices(blocks, k=chance.randint(0, 3)):
            text = f"{block}\n{indent(text, '    ')}"
        source += text
    answer = probe("kernels-cpu", {FILES["kernels-cpu"]: source})
    assert outcomes(answer) == dict.fromkeys(map(str, range(12)), "failed")


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("def check_x(:", "SyntaxError"),
        ("import absent\n" + WRONG, "No module named 'absent'"),
        ("import os\nos._exit(0)\n" + WRONG, "no result"),
        ("def test_x(context): pass", "it has no case"),
    ],
    ids=["syntax", "import", "exit", "empty"],
)
def test_a_file_that_yields_no_case_fails(probe, kind, source, reason):
    assert reason in failures(probe(kind, {FILES[kind]: source}))[FILES[kind]]


def test_a_skip_of_the_whole_file_names_its_cases(probe):
    prepare = "import unittest\ndef prepare(context): raise unittest.SkipTest('no stub')"
    files = {FILES["kernels-cpu"]: WRONG, "checks/prepare.py": prepare}
    assert outcomes(probe("kernels-cpu", files)) == {"x": "skipped"}
    assert failures(probe("kernels-cpu", files | {FILES["kernels-cpu"]: "def check_x(:"}))


def test_each_arch_gets_the_cases_that_are_made_for_it(probe):
    source = "import os\nglobals()['check_' + os.environ['KMATRIX_ARCH']] = lambda c: 1 / 0"
    answer = probe("compile", {FILES["compile"]: source}, archs=("gfx942", "gfx950"))
    assert [(c["name"], c["arch"]) for c in answer["cases"]] == [("gfx942",) * 2, ("gfx950",) * 2]


def test_no_kernel_is_lost(probe):
    source = """
        from probe.gpu import kernel

        def make():
            @kernel(own="x")
            def same(device, m): pass
            return same
        first, second = make(), make()
        @kernel(own="x")
        def twice(device, m): pass
        @kernel(own="x")
        def twice(device, m): pass
        @kernel(own="x", tokens=(), timed=())
        def idle(device, m): pass
        if False:
            @kernel(own="x")
            def never(device, m): pass
    """
    found = failures(probe("kernels-gpu", {FILES["kernels-gpu"]: dedent(source)}))
    assert set(found) - {"kernels"} == {"same", "twice", "idle", "never"}


def test_an_audit_that_skips_keeps_its_findings_and_shares_are_in_order(probe):
    source = """
        import time, unittest
        def check_slow(context):
            time.sleep(0.3)
            context.share("a", 1, 2)
        def check_gives_up(context):
            context.share("b", 1, 2)
            context.fail("table", "it is torn")
            raise unittest.SkipTest("the rest needs a GPU")
    """
    answer = probe("contract", {FILES["contract"]: dedent(source)})
    assert failures(answer) == {"gives_up table": "it is torn"}
    assert [share["name"] for share in answer["data"]["shares"]] == ["a", "b"]


@pytest.mark.parametrize(
    "source",
    [
        "\ufeffdef check_é(context): print('é')".encode(),
        "def check_é(context):\r\n    print('é')\r\n".encode(),
        "# coding: latin-1\ndef check_é(context): print('é')".encode("latin-1"),
    ],
    ids=["bom", "crlf", "coding"],
)
def test_any_encoding_that_python_reads_works_in_any_locale(probe, monkeypatch, source):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    assert outcomes(probe("kernels-cpu", {FILES["kernels-cpu"]: source})) == {"é": "passed"}


def test_asserts_are_kept_and_the_library_still_loads_as_its_users_load_it(workspace):
    gpus.as_cuda(workspace)
    cases = WRONG + "def check_helper(context):\n    import tiny\n    tiny.expect(False)\n"
    recipe = {FILES["kernels-cpu"]: cases, "recipe.yaml": "+ahead: [tiny]"}
    write_files(workspace.folder / "docker/libraries/tiny", recipe)
    site = {
        "tiny/__init__.py": "def expect(value): assert value",
        "tiny/documented.py": "'A docstring.'\n__doc__ += ' More.'",
    }
    write_files(workspace.folder / "site", gpus.TORCH | site)
    workspace.env |= {"PYTHONPATH": f"{ROOT / 'tools'}:site", "PYTHONOPTIMIZE": "2"}
    subprocess.run([sys.executable, "-m", "compileall", "-o2", workspace.folder], check=True)
    found = checks(workspace.run("verify", "--here", "--json").cell)
    assert set(failures(found["kernels-cpu"])) == {"x", "helper"}
    assert set(failures(found["imports"])) == {"tiny.documented"}


def test_a_recipes_own_asserts_are_kept_even_where_python_optimizes(probe, monkeypatch):
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    prepare = "def prepare(context): assert False, 'it ran'"
    assert failures(probe("imports", {"checks/prepare.py": prepare}))["tiny"] == "it ran"


def test_every_module_that_can_be_imported_is_listed(tmp_path, monkeypatch):
    names = ["__init__.py", "__main__.py", "2d-conv.py", "only.pyc", "space/deep.py", "a.b/c.py"]
    names += ["__pycache__/x.cpython-310.pyc", "notes.txt", "folder.py/notes.txt"]
    write_files(tmp_path, {f"listed/{name}": "" for name in names} | {"outside/far.py": ""})
    for link, target in {"linked": "../outside", "loop": ".", "space/up": "../.."}.items():
        (tmp_path / "listed" / link).symlink_to(target)
    (tmp_path / "outside/back").symlink_to("../listed")
    monkeypatch.syspath_prepend(tmp_path)
    found = [name.removeprefix("listed.") for name in library.submodules("listed")]
    assert found == ["2d-conv", "linked.far", "only", "space.deep"]
    assert library.files(["listed"], "far.py") == [tmp_path / "listed/linked/far.py"]
