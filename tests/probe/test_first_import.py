"""AITER's first import, on a package that compiles a module as AITER does."""

import base64
import hashlib
import os
import subprocess
import sys

import pytest

from kmatrix.resources import DOCKER
from tests.support.workspace import write_files

JIT = """
import ctypes, pathlib, subprocess
def load(name):
    module = pathlib.Path(__file__).with_name(name + ".so")
    if not module.exists():
        print("compiling", name)
        source = module.parents[2] / "aiter_meta/enum.c"
        subprocess.run(["gcc", "-shared", "-o", module, source], check=True)
    return ctypes.CDLL(str(module))
"""
PACKAGE = {
    "aiter/__init__.py": "from aiter import enum",
    "aiter/enum.py": "from aiter.jit import core\ncore.load('module_enum')",
    "aiter/moe.py": "",
    "aiter/jit/core.py": JIT,
    "aiter/configs/tuned.csv": "",
    "aiter_meta/enum.c": "int value = 3;",
    "aiter_meta/generate.py": "",
}


@pytest.fixture
def install(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")

    def install(changes=None, **variables):
        """Run the first import. Return its status, whether it compiled, and the modules left."""
        site = tmp_path_factory.mktemp("site")
        files = PACKAGE | (changes or {})
        write_files(site, files)
        hashes = {name: hashlib.sha256(text.encode()).digest() for name, text in files.items()}
        rows = [f"{n},sha256={base64.urlsafe_b64encode(h).decode()},\n" for n, h in hashes.items()]
        write_files(site / "amd_aiter-1.dist-info", {"RECORD": "".join(rows)})
        env = {"KMATRIX_BUILD_CACHE": str(cache), "KMATRIX_INPUTS": "a", "KMATRIX_ARCHS": "gfx942"}
        env = os.environ | env | {"PYTHONPATH": str(site)} | variables
        command = [sys.executable, DOCKER / "libraries/aiter/first_import.py"]
        done = subprocess.run(
            command, env=env, input="", capture_output=True, text=True, check=False
        )
        modules = {path.name: path.read_bytes() for path in site.glob("aiter/jit/*.so")}
        return done.returncode, "compiling" in done.stdout, modules

    install.cache = cache
    return install


def test_a_module_is_reused_after_a_change_to_other_python(install):
    status, compiled, clean = install()
    assert (status, compiled, list(clean)) == (0, True, ["module_enum.so"])
    bump = {"aiter/moe.py": "x = 1", "aiter/new.py": "", "aiter/jit/__pycache__/old.pyc": "1"}
    assert install(bump) == (0, False, clean)


@pytest.mark.parametrize(
    ("changes", "variables"),
    [
        ({"aiter_meta/enum.c": "int value = 4;"}, {}),
        ({"aiter_meta/new.h": ""}, {}),
        ({"aiter_meta/generate.py": "x = 1"}, {}),
        ({"aiter/configs/tuned.csv": "1"}, {}),
        ({"aiter/jit/core.py": JIT + "x = 1"}, {}),
        ({"aiter/enum.py": PACKAGE["aiter/enum.py"] + "\nflags = 1"}, {}),
        ({}, {"KMATRIX_INPUTS": "b"}),
        ({}, {"KMATRIX_INPUTS": ""}),
        ({}, {"KMATRIX_ARCHS": "gfx950"}),
    ],
)
def test_it_is_compiled_again_when_an_input_changes(install, changes, variables):
    install()
    assert install(changes, **variables)[:2] == (0, True)


def test_a_module_that_the_import_no_longer_loads_is_not_left_in_the_image(install):
    install()
    assert install({"aiter/__init__.py": ""}) == (0, False, {})


def test_a_damaged_module_is_compiled_again_and_replaced(install):
    clean = install()[2]
    next(install.cache.rglob("*.so")).write_bytes(b"cut")
    assert install() == (0, True, clean)
    assert install() == (0, False, clean)


def test_an_import_that_asks_triton_for_the_gpu_is_answered(install):
    asks = "import triton.runtime as r\nassert r.driver.active.get_current_target()[1] == 'gfx950'"
    files = {
        "torch/__init__.py": "",
        "triton/__init__.py": "",
        "triton/backends/compiler.py": "def GPUTarget(*fields): return fields",
        "triton/runtime.py": "class C:\n def set_active(s, d): s.active = d\ndriver = C()",
        "aiter/__init__.py": f"{asks}\nfrom aiter import enum",
    }
    status, _, modules = install(files, KMATRIX_ARCHS="gfx950 gfx942")
    assert (status, list(modules)) == (0, ["module_enum.so"])


def test_a_failed_import_fails(install):
    install()
    assert install({"aiter/__init__.py": "raise SystemExit(1)"})[0] == 1
