"""The store of compiles with the real hipcc, on a kernel of the tiny library."""

import uuid

import pytest

from tests.support.shipped import SHIPPED
from tests.support.workspace import checks, failed, write_files

pytestmark = pytest.mark.slow

BASE = "rocm6.4-debian"
CASE = """
import pathlib, shutil, subprocess
import tiny

def check_kernel(context):
    source = pathlib.Path(tiny.__file__).with_name("kernel.cpp")
    flags = f"-nogpuinc -fPIC --offload-arch={context.arch}"
    script = f"$KMATRIX_COMPILER_LAUNCHER {shutil.which('hipcc')} {flags} -c {source} -o a.o"
    subprocess.run(f"{script} && hipcc -shared a.o -o a.so", shell=True, check=True)
    return pathlib.Path("a.so")
"""
SOURCE = {
    "tiny/kernel.cpp": '#ifdef __HIP_DEVICE_COMPILE__\n#include "device.h"\n#endif\n'
    "__attribute__((device, used)) int value = 1;\n",
    "tiny/device.h": "// Only the GPU's side includes this, so hipcc's depfile lacks it.\n",
}
BUMPS = {
    "first": {},
    "python": {"tiny/__init__.py": "+# a bump"},
    "header": {"tiny/device.h": "#error broken\n"},
}


def test_a_bump_reuses_a_compile_unless_a_header_of_either_side_has_changed(real_workspace):
    workspace = real_workspace()
    write_files(workspace.folder, {"docker/libraries/tiny/checks/compile.py": CASE})
    apart = {"env": {"CCACHE_NAMESPACE": uuid.uuid4().hex}}  # from earlier runs of this test
    pins = {f"trial-{n}": workspace.source(n, SOURCE | new) | apart for n, new in BUMPS.items()}
    workspace.matrix(pins, {BASE: SHIPPED["bases"][BASE]})
    cells = workspace.build("--packages-only", "--jobs=1").cells
    first, python, header = (cells[f"tiny-trial-{name}-{BASE}"] for name in BUMPS)
    assert first["status"] == python["status"] == "cpu-verified"
    assert checks(python)["compile"]["notes"] == ["reused 1 of 1 compiles"]
    assert list(failed(header)) == ["compile"]
