"""DeepGEMM's recipe reuses the type stubs of an earlier build only while that is right."""

import os
import subprocess
import sys

import pytest

from kmatrix.resources import DOCKER
from tests.support.workspace import write_files

SCRIPT = """
from pathlib import Path
def generate_pyi_file(name, root, output_dir):
    print("generating")
    text = "".join(path.read_text() for path in sorted(Path(root).rglob("*.cpp")))
    Path(output_dir).mkdir()
    Path(output_dir, name + ".pyi").write_text(text{more})
"""
TREE = {
    "setup.py": "from scripts.generate_pyi import generate_pyi_file as g\ng('_C', 'csrc', 'stubs')",
    "scripts/generate_pyi.py": SCRIPT.format(more=""),
    "csrc/a.cpp": "a",
    "deep_gemm/math.py": "1",
}


@pytest.fixture
def build(tmp_path):
    """Return a function that builds a new tree, and gives its stubs and whether they are new."""
    (tmp_path / "cache").mkdir()

    def run(changes, inputs="base"):
        tree = tmp_path / os.urandom(4).hex()
        write_files(tree, TREE | changes)
        env = {"KMATRIX_INPUTS": inputs, "KMATRIX_BUILD_CACHE": str(tmp_path / "cache")}
        command = [sys.executable, DOCKER / "libraries/deepgemm/reuse_stubs.py"]
        output = subprocess.check_output(command, cwd=tree, env=os.environ | env, text=True)
        return (tree / "stubs/_C.pyi").read_text(), "generating" in output

    return run


def test_only_an_edit_of_the_sources_or_the_script_or_the_base_makes_new_stubs(build):
    assert build({}) == ("a", True)
    assert build({"deep_gemm/math.py": "2"}) == ("a", False)
    assert build({"csrc/b/b.cpp": "b"}) == ("ab", True)
    assert build({"scripts/generate_pyi.py": SCRIPT.format(more=" * 2")}) == ("aa", True)
    assert build({}, inputs="another base") == ("a", True)


@pytest.mark.parametrize(
    "script",
    [
        SCRIPT.format(more=" + Path('deep_gemm/math.py').read_text()"),
        "early = open('deep_gemm/math.py').read()" + SCRIPT.format(more=" + early"),
    ],
)
def test_stubs_that_depend_on_another_file_are_never_reused(build, script):
    changes = {"scripts/generate_pyi.py": script}
    assert build(changes)[0] == "a1"
    assert build(changes | {"deep_gemm/math.py": "2"})[0] == "a2"


def test_a_damaged_entry_only_costs_time(build, tmp_path):
    build({"csrc/a.cpp": "whole"})
    (entry,) = (tmp_path / "cache/stubs").iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"whole", b"wrong"))
    assert build({"csrc/a.cpp": "whole"}) == ("whole", True)
