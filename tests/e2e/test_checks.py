"""Every check fails on the fault that it is there for, and the other cells go on."""

import shlex
from pathlib import Path

import pytest

from tests.support import docker
from tests.support.workspace import Workspace, checks, failed, write_files

INIT, OPS = "tiny/__init__.py", "tiny/ops.py"
SHADOW = """\
import pathlib, site
(folder := pathlib.Path("/opt/old/tiny")).mkdir(parents=True)
(folder / "__init__.py").write_text("")
hook = pathlib.Path(site.getsitepackages()[0], "old.pth")
hook.write_text("import sys; sys.path.insert(0, '/opt/old')")
"""
FATBIN = """\
echo '__attribute__((section(".hip_fatbin"))) char c[] = "amdgcn-amd-amdhsa--gfx942";' > k.c
gcc -shared k.c -o tiny/kernels.so
"""
# A library built against a libstdc++ newer than the image's.
NEWER_GLIBCXX = """\
echo 'GLIBCXX_3.4.99 { global: *; };' > map; echo 'void newer(void) {}' > std.c
gcc -shared std.c -Wl,--version-script=map,-soname,libstdc++.so.6 -o libnewer.so
echo 'void newer(void); void f(void) { newer(); }' > f.c
gcc -shared -fPIC f.c libnewer.so -o tiny/f.so
"""
NO_LIBRARY = """\
echo 'void g(void) {}' > g.c; gcc -shared g.c -Wl,-soname,libgone.so.1 -o libgone.so
echo 'void g(void); void f(void) { g(); }' > f.c; gcc -shared -fPIC f.c libgone.so -o tiny/f.so
"""
UNUSED_PYTHON = """\
echo 'void _PyGone(void); void never_called(void) { _PyGone(); }' > f.c
gcc -shared -fPIC f.c -o tiny/lazy.so
"""
COMPILES = """+
import ctypes, os, shutil
ctypes.CDLL(shutil.copy(os.path.dirname(__file__) + "/libtiny.so", os.path.expanduser("~/jit.so")))
"""

# A pin's name, its changes, the one check that fails, and what the reason must say.
FAULTS = {
    "shadowed": ({"tiny/warm.py": SHADOW}, "identity", "loads from /opt/old/tiny"),
    "edited": (
        {"tiny/warm.py": "open(__file__.replace('warm', 'ops'), 'a').write('#')"},
        "identity",
        "differ from the wheel's, such as tiny/ops.py",
    ),
    "unmet": (
        {
            "requires.txt": "helper",
            "tiny/warm.py": "import os; os.system('python3 -m pip uninstall -y helper')",
        },
        "identity",
        "tiny needs helper, and the image has none",
    ),
    "triton": ({"requires.txt": "triton==2.0"}, "identity", "triton went from 1.0 to 2.0"),
    "symbol": (
        {"native.c": "+void _ZN3c104goneEv(void); void f(void) { _ZN3c104goneEv(); }"},
        "linkage",
        "undefined symbol: c10::gone()",
    ),
    "behind": (
        {"native.c": "+void PyGone(void), gone(void); void f(void) { PyGone(); gone(); }"},
        "linkage",
        "undefined symbol: gone",
    ),
    "library": ({"extra.sh": NO_LIBRARY}, "linkage", "libgone.so.1: cannot open shared object"),
    "glibcxx": ({"extra.sh": NEWER_GLIBCXX}, "linkage", "GLIBCXX_3.4.99' not found"),
    "abi": (
        {"extra.sh": "cp tiny/libtiny.so tiny/_C.cpython-38-x86_64-linux-gnu.so"},
        "linkage",
        "built for another Python",
    ),
    "fatbin": ({"extra.sh": FATBIN}, "linkage", "on gfx950: its GPU code is for gfx942 only"),
    "removed": ({OPS: None}, "imports", "No module named 'tiny.ops'"),
    "name": ({INIT: "+del Mode"}, "imports", "has no attribute 'Mode'"),
    "exits": ({INIT: "+raise SystemExit(0)"}, "imports", "SystemExit"),
    "vanishes": ({INIT: "+import os; os._exit(0)"}, "imports", "status 0 and no result"),
    "jit": ({INIT: COMPILES}, "imports", "the import first compiles jit.so"),
    "rootonly": ({INIT: "+open('/etc/tiny.conf', 'w')"}, "imports", "PermissionError"),
    "arch": (
        {OPS: "+compile_kernel = (lambda f: lambda arch: f('gfx942'))(compile_kernel)"},
        "compile",
        "on gfx950: the code object is for gfx942, not gfx950",
    ),
    "crashes": (
        {OPS: "+def compile_kernel(arch): ctypes.string_at(0)"},
        "compile",
        "crashed with SIGSEGV",
    ),
    "hangs": (
        {OPS: "+def scale(value): __import__('time').sleep(3600)"},
        "kernels-cpu",
        "hung: no answer in 15 s",
    ),
    "stuck": (
        {INIT: "+__import__('time').sleep(3600)", "tiny/warm.py": "import tiny"},
        "imports",
        "hung: no answer in 15 s",
    ),
    "wrong": (
        {"native.c": "int scale(int value, int factor) { return value * factor + 1; }"},
        "kernels-cpu",
        "scale(21) is 43, not 42",
    ),
}
OTHERS = {
    "sound": {"extra.sh": UNUSED_PYTHON},
    "homebound": {INIT: "+__import__('pathlib').Path('~/.tiny').expanduser().mkdir()"},
    "unbuildable": {"native.c": "int scale(void) { return undeclared; }"},
    "nogpu": {OPS: "+def compile_kernel(arch): raise __import__('unittest').SkipTest('no way')"},
}


@pytest.fixture(scope="module")
def night(tmp_path_factory, base, index):
    for name, version in (("triton", "1.0"), ("triton", "2.0"), ("helper", "1.0")):
        index.add_wheel(name, version)
    workspace = Workspace(tmp_path_factory.mktemp("ladder"), {"PIP_INDEX_URL": index.url})
    changes = {name: fault[0] for name, fault in FAULTS.items()} | OTHERS
    pins = {name: workspace.source(name, each) | {"bases": "b"} for name, each in changes.items()}
    pins["sound"]["bases"] = ["b", "notorch"]
    two = base | {"archs": ["gfx942", "gfx950"], "pip": ["triton==1.0"]}
    workspace.matrix(pins, {"b": two, "notorch": base | {"toolchain": False}})
    return workspace, workspace.build()


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_fails_its_own_check_with_its_cause(night, name):
    _, check, cause = FAULTS[name]
    cell = night[1].cells[f"tiny-{name}-b"]
    assert list(failed(cell)) == [check]
    assert cause in failed(cell)[check]
    assert cell["status"] == "failed"
    assert cell["tags"] == [f"kmatrix:tiny-{name}-b-{cell['fingerprint']}"]
    assert docker.inspect(f"kmatrix:tiny-{name}-b") is None


def test_the_run_goes_on_and_ends_with_a_table(night):
    _, ran = night
    assert ran.status == 1
    assert ran.cells["tiny-sound-b"]["archs"] == {
        "gfx942": "cpu-verified",
        "gfx950": "cpu-verified",
    }
    assert docker.inspect("kmatrix:tiny-sound-b")
    row = next(line for line in reversed(ran.err.splitlines()) if line.startswith("tiny-sound-b "))
    assert row.split()[1] == "cpu-verified"


def test_a_crash_costs_no_later_check(night):
    assert checks(night[1].cells["tiny-crashes-b"])["kernels-cpu"]["status"] == "passed"


def test_checks_that_need_a_failed_one_are_skipped_not_passed(night):
    found = checks(night[1].cells["tiny-symbol-b"])
    for name in ("imports", "compile", "kernels-cpu"):
        assert (found[name]["status"], found[name]["reason"]) == (
            "skipped",
            "not run, because linkage failed",
        )


def test_status_is_per_arch(night):
    assert night[1].cells["tiny-arch-b"]["archs"] == {"gfx942": "cpu-verified", "gfx950": "failed"}


def test_a_skipped_required_check_verifies_nothing(night):
    cell = night[1].cells["tiny-nogpu-b"]
    assert cell["status"] == "skipped"
    assert "compile was skipped" in cell["reason"]
    assert docker.inspect("kmatrix:tiny-nogpu-b") is None


def test_a_base_with_no_fitting_torch_must_say_toolchain(night):
    assert "toolchain: true" in failed(night[1].cells["tiny-sound-notorch"])["identity"]


def test_an_import_that_needs_a_home_folder_is_reported(night):
    cell = night[1].cells["tiny-homebound-b"]
    assert cell["status"] == "cpu-verified"
    assert any("tiny with no home folder" in note for note in checks(cell)["imports"]["notes"])


def test_other_submodules_are_sorted_by_cause(night):
    cases = checks(night[1].cells["tiny-sound-b"])["imports"]["cases"]
    assert {case["name"]: case["cause"] for case in cases if case["status"] != "passed"} == {
        "tiny.extras.broken": "broken",
        "tiny.extras.device": "needs a GPU",
        "tiny.extras.optional": "optional package",
    }


@pytest.mark.parametrize(
    ("name", "cause", "script"),
    [
        ("unbuildable", "undeclared", "sh /kmatrix/again.sh"),
        ("removed", "No module named 'tiny.ops'", "python3 -c 'import tiny'"),
    ],
)
def test_a_failure_gives_its_log_and_a_shell_that_shows_it_again(night, name, cause, script):
    cell = night[1].cells[f"tiny-{name}-b"]
    assert cause in cell["reason"]
    assert cause in Path(cell["log"]).read_text()
    assert cell["shell"] in night[1].err
    command = [word.replace("-it", "-i") for word in shlex.split(cell["shell"], comments=True)]
    assert cause in docker.docker(*command[1:], input=f"{script} 2>&1", check=False)


def test_list_derives_the_same_statuses_with_no_daemon(night):
    workspace, ran = night
    workspace.env["DOCKER_HOST"] = "unix:///nonexistent.sock"
    try:
        listed = workspace.run("list", "--json")
    finally:
        del workspace.env["DOCKER_HOST"]
    for key in ("status", "archs", "fingerprint", "tags", "reason"):
        assert {i: c[key] for i, c in listed.cells.items()} == {
            i: c[key] for i, c in ran.cells.items()
        }


def test_an_excuse_passes_a_named_failure_and_a_needless_one_is_reported(workspace, base):
    pin = workspace.source("a", {INIT: "+del Mode"})
    workspace.matrix({"excused": pin}, {"b": base})
    assert workspace.build().status == 1

    excuses = [
        {"check": "imports", "case": "tiny:Mode", "reason": "nobody uses it"},
        {"check": "compile", "case": "kernel", "reason": "was slow"},
    ]
    workspace.matrix({"excused": pin | {"excuses": excuses}}, {"b": base})
    cell = workspace.build().cell
    assert (cell["status"], cell["rebuilt"]) == ("cpu-verified", False)
    assert "tiny:Mode is excused: nobody uses it" in checks(cell)["imports"]["notes"]
    assert checks(cell)["compile"]["notes"] == ["kernel does not fail: remove its excuse"]


def test_a_changed_check_runs_alone_and_can_take_the_tag_away(workspace, base):
    workspace.matrix({"stricter": workspace.source("a")}, {"b": base})
    first = workspace.build().cell
    cases = "docker/libraries/tiny/checks/kernels_cpu.py"
    write_files(workspace.folder, {cases: "+def check_more(context): raise AssertionError('new')"})
    assert workspace.run("list", "--json").cell["status"] == "skipped"

    ran, events = docker.events_during(workspace.build)
    assert (ran.cell["fingerprint"], ran.cell["rebuilt"]) == (first["fingerprint"], False)
    assert events.count("container:start") == 1
    assert failed(ran.cell) == {"kernels-cpu": "more: new"}
    assert docker.inspect("kmatrix:tiny-stricter-b") is None
