"""A prebuild's reuse of modules, on a small tree that is built as AITER is, with ninja and gcc."""

import ctypes
import os
import shutil
import subprocess
import sys
import sysconfig
import uuid

import pytest

from kmatrix.resources import DOCKER
from tests.support.workspace import write_files

pytestmark = pytest.mark.heavy

CORE = """
import pathlib, shutil, subprocess

FLAGS = ""
GENERATED = 0

def get_args_of_build(name):
    return {"torch_exclude": True}

def build_module(md_name):
    tree = pathlib.Path.cwd()
    folder = tree / "aiter/jit/build" / md_name
    (folder / "blob").mkdir(parents=True)
    (folder / "blob/generated.h").write_text(f"#define GENERATED {GENERATED}")
    (folder / "build.ninja").write_text(f'''
flags = -I{tree}/csrc/first -I{tree}/csrc/include -I{folder}/blob {FLAGS}
rule compile
  command = gcc $flags -fPIC -c $in -o $out
rule link
  command = gcc -shared @$out.rsp -o $out
  rspfile = $out.rsp
  rspfile_content = $in
build a.o: compile {tree}/csrc/{md_name}.c
build {md_name}.so: link a.o
default {md_name}.so
''')
    subprocess.run(["ninja", "-v", "-j", "2"], cwd=folder, check=True)
    shutil.copy(folder / f"{md_name}.so", tree / "aiter/jit")
"""
TREE = {
    "setup.py": "",
    "aiter/ops.py": "",
    "aiter/jit/core.py": CORE,
    "aiter/jit/optCompilerConfig.json": '{"gemm": {}, "norm": {}}',
    "csrc/gemm.c": '#include "gemm.h"\n#include <generated.h>\n'
    "int value(void) { return GEMM + GENERATED; }\n",
    "csrc/norm.c": "#include <errno.h>\n#ifndef NORM\n#define NORM 2\n#endif\n"
    "int value(void) { return NORM; }\n",
    "csrc/include/gemm.h": '#include "deep/gemm.h"\n',
    "csrc/include/deep/gemm.h": "#define GEMM 1\n",
    "csrc/first/unused.h": "",
}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Prebuild the tree once, and return a folder with the cache that this left."""
    folder = tmp_path_factory.mktemp("prebuild")
    assert prebuild(folder, folder / "cache") == ({"gemm", "norm"}, (1, 2))
    return folder


def prebuild(folder, cache, changes=None, **variables):
    """Return the modules that were compiled, and the value that each of the two then has."""
    tree = folder / "tree"
    shutil.rmtree(tree, ignore_errors=True)
    write_files(tree, TREE)
    write_files(tree, changes or {})
    env = {
        "PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}",
        "TMPDIR": str(folder),
        "KMATRIX_BUILD_CACHE": str(cache),
        "KMATRIX_COMMIT": uuid.uuid4().hex,
        "KMATRIX_INPUTS": "the base",
        "KMATRIX_PREBUILD_MODULES": "gemm norm",
    }
    command = [sys.executable, DOCKER / "libraries/aiter/prebuild.py"]
    said = subprocess.check_output(command, cwd=tree, env=env | variables, text=True)
    compiled = {name for name in ("gemm", "norm") if f"reusing {name}.so" not in said}
    # Under new names, since a process loads each path only once.
    copies = [
        shutil.copy(tree / f"aiter/jit/{name}.so", folder / uuid.uuid4().hex)
        for name in ("gemm", "norm")
    ]
    return compiled, tuple(ctypes.CDLL(copy).value() for copy in copies)


@pytest.mark.parametrize(
    ("changes", "compiled", "values"),
    [
        ({"aiter/ops.py": "x = 1", "aiter/jit/core.py": "+# a comment"}, set(), (1, 2)),
        ({"csrc/first/unused.h": "int x;", "csrc/first/new.h": ""}, set(), (1, 2)),
        ({"csrc/norm.c": "int value(void) { return 5; }"}, {"norm"}, (1, 5)),
        ({"csrc/include/deep/gemm.h": "#define GEMM 7\n"}, {"gemm"}, (7, 2)),
        ({"aiter/jit/core.py": "+GENERATED = 10"}, {"gemm"}, (11, 2)),
        ({"csrc/first/gemm.h": "#define GEMM 8\n"}, {"gemm"}, (8, 2)),
        ({"csrc/first/bits/errno.h": "#define NORM 9\n"}, {"norm"}, (1, 9)),
        ({"aiter/jit/core.py": "+FLAGS = '-DNORM=4'"}, {"gemm", "norm"}, (1, 4)),
    ],
    ids=[
        "Python",
        "headers that nothing includes",
        "a source",
        "a header of a header",
        "a generator",
        "a header that hides another",
        "a header that only the system's include",
        "a flag",
    ],
)
def test_only_the_modules_whose_inputs_changed_are_compiled(first, changes, compiled, values):
    assert prebuild(first, first / "cache", changes) == (compiled, values)


@pytest.mark.parametrize(
    "variables", [{"KMATRIX_INPUTS": "other"}, {"KMATRIX_INPUTS": ""}, {"HIP_X": "1"}]
)
def test_nothing_is_reused_on_another_base_or_with_other_variables(first, variables):
    assert prebuild(first, first / "cache", **variables)[0] == {"gemm", "norm"}


def test_a_module_that_includes_through_a_macro_is_always_compiled(first):
    source = "#define NAME(x) #x\n#include NAME(n.h)\nint value(void) { return N; }"
    for value in (3, 4):
        changes = {"csrc/norm.c": source, "csrc/n.h": f"#define N {value}"}
        assert prebuild(first, first / "cache", changes) == ({"norm"}, (1, value))


def test_damaged_and_swapped_entries_are_compiled_again(tmp_path):
    prebuild(tmp_path, tmp_path / "cache")
    one, other = (tmp_path / "cache/aiter-prebuild").iterdir()
    content = one.read_bytes()
    other.write_bytes(content)
    one.write_bytes(content[:200] + bytes(50) + content[250:])
    assert prebuild(tmp_path, tmp_path / "cache") == ({"gemm", "norm"}, (1, 2))


def test_a_failed_build_is_not_kept(tmp_path):
    with pytest.raises(subprocess.CalledProcessError):
        prebuild(tmp_path, tmp_path / "cache", {"csrc/gemm.c": "no C"})
    assert not list(tmp_path.glob("cache/*/*"))
