"""`verify --here` runs every audit, and tries every module of the wheel for every arch."""

import pytest

from kmatrix.records.losses import find_losses
from tests.support import gpus
from tests.support.workspace import ROOT, checks, failed, write_files

pytestmark = pytest.mark.heavy

FAILS = "def check_tables(context):\n    context.fail('x', 'it is torn')\n"
ARCHS = ("--arch=sm_90a", "--arch=sm_100a")
VARIABLE = {"recipe.yaml": "+arch_variable: TINY_ARCH"}
ONLY_FIRST = "import os\nassert os.environ['KMATRIX_ARCH'] == 'sm_90a', 'wrong arch'\n"


@pytest.fixture
def verify(workspace):
    """Return a function that changes the installed files and the recipe, and returns the cell."""
    gpus.as_cuda(workspace)
    write_files(workspace.folder / "site", gpus.TORCH | {"tiny/__init__.py": "def scale(): pass"})
    workspace.env["PYTHONPATH"] = f"{ROOT / 'tools'}:site"

    def run(site, recipe, *more):
        write_files(workspace.folder / "site", site)
        write_files(workspace.folder / "docker/libraries/tiny", recipe)
        return workspace.run("verify", "--here", "--json", *more).cell

    return run


def regressions(old, new):
    return [str(loss) for loss in find_losses(old, new) if loss.is_regression]


def test_audits_alone_can_fail_compile_and_cannot_pass_it(verify):
    assert "it is torn" in failed(verify({}, {"checks/audit.py": FAILS}))["compile"]
    found = checks(verify({}, {"checks/audit.py": "def check_tables(context): pass"}))["compile"]
    assert found["status"] == "skipped" and "audits alone" in found["reason"]


def test_the_contracts_audits_run_or_the_result_says_why_not(verify):
    unused = checks(verify({"vllm/__init__.py": ""}, {"checks/contract.py": FAILS}))["contract"]
    assert any("checks/contract.py did not run" in note for note in unused["notes"])
    assert "it is torn" in failed(verify({"vllm/__init__.py": "import tiny"}, {}))["contract"]
    site = {"tiny/__init__.py": "raise RuntimeError('No CUDA GPUs')"}
    unloaded = checks(verify(site, {}))["contract"]
    assert unloaded["status"] == "skipped" and "did not load" in unloaded["reason"]


def test_owned_modules_are_tried_and_no_script_among_them_runs(verify, workspace):
    mark = workspace.folder / "ran"
    script = f"open({str(mark)!r}, 'w')"
    modules = ["single.py", "ops/gemm.py", "ops/deep/__init__.py"]
    scripts = ["ops/tools/make.py", "meta/make.py", "meta/src/__init__.py"]
    site = dict.fromkeys([*modules, "ops/__init__.py"], "") | dict.fromkeys(scripts, script)
    old = verify(site, {"recipe.yaml": "+owns: [single, ops, meta, absent]"})
    assert not mark.exists() and not any("did not" in n for n in checks(old)["imports"]["notes"])

    new = verify(dict.fromkeys(modules, "1 / 0") | dict.fromkeys(scripts, "def f(:"), {})
    assert new["status"] == "cpu-verified"
    lost = {line.split()[1] for line in regressions(old, new)}
    assert lost == {"single", "ops.gemm", "ops.deep", "ops.tools.make", "meta.make", "meta.src"}


def test_a_module_is_followed_for_each_arch(verify):
    sound = verify({"tiny/ops.py": ""}, VARIABLE, *ARCHS)
    assert checks(sound)["imports"]["also_passed"].count("tiny.ops") == 1
    half = verify({"tiny/ops.py": ONLY_FIRST}, {}, *ARCHS)
    assert any(
        n.endswith("(broken): tiny.ops on sm_100a") for n in checks(half)["imports"]["notes"]
    )
    broken = verify({"tiny/ops.py": "assert False, 'why'"}, {}, *ARCHS)

    assert regressions(sound, half) == ["imports: tiny.ops on sm_100a no longer loads: wrong arch"]
    assert regressions(half, broken) == ["imports: tiny.ops on sm_90a no longer loads: why"]
    for old, new in ((half, half), (half, sound), (broken, half)):
        assert not find_losses(old, new)


def test_a_core_name_fails_only_the_arch_that_lacks_it(verify):
    recipe = {"recipe.yaml": "+arch_variable: TINY_ARCH\ncore: [tiny.ops]"}
    cell = verify({"tiny/ops.py": ONLY_FIRST}, recipe, *ARCHS)
    assert cell["archs"] == {"sm_90a": "cpu-verified", "sm_100a": "failed"}


@pytest.mark.parametrize(("recipe", "archs"), [({}, ARCHS), (VARIABLE, ARCHS[:1])])
def test_modules_load_once_unless_archs_can_differ(verify, workspace, recipe, archs):
    mark = workspace.folder / "loads"
    verify({"tiny/ops.py": f"print(1, file=open({str(mark)!r}, 'a'), flush=True)"}, recipe, *archs)
    assert mark.read_text() == "1\n"


def test_cases_that_would_never_run_fail_by_name(verify):
    cases = """
import functools
from .hidden import *
try:
    from .needy import *
except ImportError:
    pass
try:
    from .absent import *
except ImportError:
    pass
if False:
    check_annotated: object = print
    check_first, [check_second, *_] = print, [print]
check_declared: object
sizes = [check_size for check_size in (1, 2)]

def drops(function):
    def wrapper(context): function(context)
    return wrapper
class Drops:
    def __init__(self, function): self.function = function
    def __call__(self, context): self.function(context)
def steps(context): yield

@drops
def check_generator(context): yield
@Drops
async def check_async(context): pass
check_assigned = functools.partial(drops(steps))
@(lambda function: lambda context: list(function(context)))
def check_driven(context): yield
"""
    recipe = {
        "checks/kernels_cpu.py": cases,
        "checks/hidden.py": "from .deeper import *\nif False:\n    def check_hidden(c): pass",
        "checks/deeper.py": "from .hidden import *\nfrom .chosen import *\nif 0: check_deeper = id",
        "checks/chosen.py": "__all__ = ['check_chosen']\ncheck_chosen = check_helper = lambda c: 1",
        "checks/needy.py": "import not_installed\ndef check_needy(context): pass",
    }
    found = {c["name"]: c["status"] for c in checks(verify({}, recipe))["kernels-cpu"]["cases"]}
    lost = "hidden deeper needy absent.* annotated first second generator async assigned"
    assert found == dict.fromkeys(lost.split(), "failed") | {"driven": "passed", "chosen": "passed"}


def test_cases_in_a_file_that_no_check_runs_are_refused(verify, workspace):
    assert verify({}, {"checks/imports.py": "def helper(): pass"})["status"] == "cpu-verified"
    write_files(workspace.folder / "docker/libraries/tiny", {"checks/imports.py": FAILS})
    ran = workspace.run("verify", "--here")
    assert ran.status == 2 and "checks/imports.py: its cases would never run" in ran.err
