"""The files of a small library, of changes to it, and of an engine that uses it."""

import contextlib
import io
import os
from unittest import mock

from kmatrix.cli import main
from tests.support.workspace import Ran, write_files

OPS = "def scale(value, factor=2):\n    return value * factor\n\ndef fuse(a, b):\n    return a\n"
HEADER = "enum class Mode : int {\n    Fast,\n    Exact,\n    Safe,\n};\n"
BINDINGS = """PYBIND11_MODULE(_C, m) {
    py::enum_<Mode>(m, "Mode").value("Fast", Mode::Fast).value("Exact", Mode::Exact)
        .value("Safe", Mode::Safe);
    m.def("gemm", &gemm);
}
"""
LIBRARY = {
    "tiny/__init__.py": "from .ops import *\nfrom ._C import Mode, gemm\n",
    "tiny/ops.py": OPS,
    "csrc/mode.h": HEADER,
    "csrc/bind.cpp": BINDINGS,
}
ENGINE = '''import enum
import tiny

class Speed(enum.IntEnum):
    """A copy of tiny's Mode."""
    Fast = 0
    Exact = 1
    Safe = 2

def run(x):
    tiny.never_there(x)
    tiny.gemm(tiny.Mode(Speed.Fast.value))
    return tiny.fuse(tiny.scale(x, factor=3), x)
'''
SHIFT = {"csrc/mode.h": HEADER.replace("Exact,", "Exact,\n    Rough,")}
RENAME = {"tiny/ops.py": OPS.replace("factor", "by")}
UNPARSABLE = {"tiny/__init__.py": "import (\n"}
MENDED = {name: LIBRARY[name] for name in UNPARSABLE}
BASE = {"platform": "rocm", "image": "kmatrix-test:absent", "archs": ["gfx942"]}


def with_engine(workspace):
    """Write the engine into a workspace, and return the matrix's `engines` section for it.

    It calls a name that no commit has, so it never passes a plain check.
    """
    write_files(workspace.folder, {"eng/engine/__init__.py": ENGINE})
    return {"eng": {"path": "eng"}}


def here(workspace, *arguments):
    """Run kmatrix as `Workspace.run` does, but in this process and with no daemon in reach."""
    out, err = io.StringIO(), io.StringIO()
    env = {"DOCKER_HOST": f"unix://{workspace.folder.parent}/none.sock", **workspace.env}
    with (
        mock.patch.dict(os.environ, {"KMATRIX_PACKAGES_ONLY": "", **env}),
        contextlib.chdir(workspace.folder),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        status = main(list(map(str, arguments)))
    print(err.getvalue())
    return Ran(status, out.getvalue(), err.getvalue())
