"""DeepGEMM's warm.sh, on packages that refuse to be loaded twice as the real ones do."""

import os
import subprocess
import sys

from kmatrix.resources import DOCKER
from tests.support.workspace import write_files

# Like the real extension, `_C` fails when a second copy of it loads into one process.
LIBRARY = {
    "__init__.py": "from . import _C",
    "_C.py": "import sys\nassert not hasattr(sys, 'registered')\nsys.registered = True",
    "late.py": "from . import _C",
}
IMPORT_EVERY_COPY = """
import vllm.third_party.deep_gemm as theirs, deep_gemm, fork.third_party.deep_gemm._C as forks
from vllm.third_party.deep_gemm.late import _C
assert theirs is deep_gemm and _C is forks is deep_gemm._C
"""


def test_every_engines_copy_becomes_the_installed_one(tmp_path):
    def python(*arguments):
        env = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run([sys.executable, *arguments], env=env, check=False).returncode

    write_files(tmp_path / "deep_gemm", LIBRARY)
    for engine in ("vllm", "fork"):
        write_files(tmp_path / engine, {"__init__.py": ""})
        write_files(tmp_path / engine / "third_party/deep_gemm", LIBRARY)
    assert python("-c", IMPORT_EVERY_COPY) == 1
    assert python(DOCKER / "libraries/deepgemm/alias_copies.py") == 0
    assert python("-c", IMPORT_EVERY_COPY) == 0
