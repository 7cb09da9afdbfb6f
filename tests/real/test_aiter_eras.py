"""What AITER does in other years, patched into the one release that package indexes have."""

import zipfile

import pytest

from kmatrix.resources import DOCKER
from tests.support import docker
from tests.support.shipped import RELEASE, patch
from tests.support.workspace import checks, failed

pytestmark = pytest.mark.slow

BUILD_FOLDER = "    os.makedirs(bd_dir, exist_ok=True)\n"
# Spring 2025: each import, that of setup.py too, copies Composable Kernel into the package.
COPY = '    shutil.copytree(f"{CK_DIR}/include/ck/utility", f"{bd_dir}/ck", dirs_exist_ok=True)\n'
FIRST_IMPORT = "from .jit import core as core\n"
# 2026: the import asks Triton for the GPU, and points FlyDSL at the package's own cache.
LATER = """\
from .ops.triton.utils._triton import arch_info
arch_info.get_arch()
if os.path.isdir(_cache := os.path.join(os.path.dirname(__file__), "jit", "flydsl_cache")):
    os.environ.setdefault("FLYDSL_RUNTIME_CACHE_DIR", _cache)
"""
LAST_STEP = "class NinjaBuildExtension("
AHEAD_OF_TIME = """\
import pathlib
from flydsl.compiler.jit_function import JitCacheManager
JitCacheManager(pathlib.Path("aiter/jit/flydsl_cache/gemm")).set("prebuilt", "a kernel")
"""
USE_FLYDSL = """
import os, pathlib, triton_driver
triton_driver.activate(triton_driver.Driver("gfx942"))
import aiter
from flydsl.compiler.jit_function import JitCacheManager
root = pathlib.Path(os.environ["FLYDSL_RUNTIME_CACHE_DIR"])
for function, key in (("gemm", "prebuilt"), ("gemm", "new"), ("other", "new")):
    with JitCacheManager(root / function).compile_lock(key) as (found, write):
        print(found or write("compiled"))
"""


@pytest.fixture(scope="module")
def cells(real_workspace, rocm_base, sdist):
    workspace = real_workspace()
    patches = [
        patch(sdist, "aiter/jit/core.py", BUILD_FOLDER, BUILD_FOLDER + COPY),
        patch(sdist, "aiter/__init__.py", FIRST_IMPORT, FIRST_IMPORT + LATER),
        patch(sdist, "setup.py", LAST_STEP, AHEAD_OF_TIME + LAST_STEP),
        patch(sdist, "requirements.txt", new="pybind11==3.0.4\n"),
    ]
    (workspace.folder / "eras.patch").write_text("".join(patches))
    eras = {"patches": "eras.patch", "pip": "flydsl==0.4.1", "prebuild": ["module_aiter_enum"]}
    pins = {
        "eras": eras,
        "misspelt": {"prebuild": ["module_rms_norm"]},
        "torch": {"prebuild": ["module_rmsnorm"]},
        # A wheel is installed as it is, so nothing is prebuilt.
        "some": {"format": "wheel", "prebuild": ["module_aiter_enum", "module_rmsnorm"]},
        "all": {"format": "wheel", "prebuild": True},
    }
    pins = {name: pin | {"pypi": RELEASE} for name, pin in pins.items()}
    workspace.matrix(pins, {"trial": rocm_base}, "aiter")
    cells = workspace.build("--packages-only").cells
    return {name: cells[f"aiter-{name}-trial"] for name in pins}


def test_the_copy_of_composable_kernel_stays_out_of_the_wheel(cells):
    assert cells["eras"]["status"] == "cpu-verified"
    with zipfile.ZipFile(cells["eras"]["wheel"]) as wheel:
        names = wheel.namelist()
    assert "aiter/jit/module_aiter_enum.so" in names
    assert not [name for name in names if name.startswith("aiter/jit/build/")]


def test_the_image_has_the_pybind11_that_the_prebuild_used(cells):
    assert checks(cells["eras"])["identity"]["packages"]["pybind11"] == "3.0.4"


def test_any_user_reads_and_adds_to_flydsls_prebuilt_cache(cells):
    driver = f"--volume={DOCKER}/libraries/aiter/triton_driver.py:/triton_driver.py:ro"
    script = f"cd / && python3 -c '{USE_FLYDSL}'"
    said = docker.shell(cells["eras"]["tags"][0], script, "--user=4321", driver)
    assert said.splitlines()[-3:] == ["a kernel", "None", "None"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("misspelt", "this AITER has no module_rms_norm; it has module_rmsnorm"),
        ("torch", "the prebuild of module_rmsnorm needs a ROCm build of torch"),
    ],
)
def test_a_list_that_cannot_be_prebuilt_fails_the_build(cells, name, cause):
    assert cells[name]["status"] == "failed"
    assert cause in cells[name]["reason"]


@pytest.mark.parametrize(("name", "least", "most"), [("some", 1, 1), ("all", 40, 56)])
def test_a_prebuild_that_lacks_modules_fails(cells, name, least, most):
    assert list(failed(cells[name])) == ["compile"]
    lacking = [
        c["name"] for c in checks(cells[name])["compile"]["cases"] if c["status"] == "failed"
    ]
    assert "prebuilt module_rmsnorm" in lacking and least <= len(lacking) <= most
