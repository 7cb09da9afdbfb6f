"""Cases that are forks of a process with the recipe's slow modules, run in this Python."""

import pytest

from tests.support import gpus
from tests.support.workspace import ROOT, checks, write_files

pytestmark = pytest.mark.heavy

CASES = """
import ctypes, os, sys, time
from unittest import SkipTest

def check_alone(context):
    import slow
    assert os.environ["HOME"] == os.getcwd() == str(context.scratch)
    assert not slow.marks
    slow.marks.append(1)
    context.note("noted")
def check_alone_too(context): check_alone(context)
def check_wrong(context): raise AssertionError("wrong")
def check_skips(context): raise SkipTest("no way")
def check_vanishes(context): os._exit(0)
def check_crashes(context):
    print("error: last words", file=sys.stderr)
    ctypes.string_at(0)
def check_kills_its_group(context): os.killpg(0, 9)
def check_hangs(context): time.sleep(3600)
"""
EXPECTED = {
    "alone": ("passed", ""),
    "alone_too": ("passed", ""),
    "wrong": ("failed", "wrong"),
    "skips": ("skipped", "no way"),
    "vanishes": ("failed", "exited with status 0 and no result"),
    "crashes": ("failed", "crashed with SIGSEGV: error: last words"),
    "kills_its_group": ("failed", "crashed with SIGKILL"),
    "hangs": ("failed", "hung: no answer in 5 s"),
}


# If another module of `ahead` kills the fork server, the two cases that use `slow` import it again.
@pytest.mark.parametrize(
    ("other", "imports"), [("", 1), ("__import__('os').abort()", 3)], ids=["shared", "broken"]
)
def test_each_case_ends_as_it_would_in_a_process_of_its_own(workspace, other, imports):
    gpus.as_cuda(workspace)
    more = "+ahead: [absent, slow, other]\ntimeouts: {kernels-cpu: 5}"
    recipe = {"recipe.yaml": more, "checks/kernels_cpu.py": CASES}
    write_files(workspace.folder / "docker/libraries/tiny", recipe)
    count = workspace.folder / "count"
    slow = (
        "import os\nmarks = []\n"
        f"if 'TRITON_INTERPRET' in os.environ: open({str(count)!r}, 'a').write('x')"
    )
    site = {"tiny/__init__.py": "", "slow.py": slow, "other.py": other}
    write_files(workspace.folder / "site", gpus.TORCH | site)
    workspace.env["PYTHONPATH"] = f"{ROOT / 'tools'}:site"
    found = checks(workspace.run("verify", "--here", "--json").cell)
    assert found["imports"]["status"] == "passed"
    cases = found["kernels-cpu"]["cases"]
    assert {case["name"]: (case["status"], case["reason"]) for case in cases} == EXPECTED
    assert "noted" in found["kernels-cpu"]["notes"]
    assert len(count.read_text()) == imports
