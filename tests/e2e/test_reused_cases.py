"""Which cases and compiles the checks of a bump take from the store, and which they must not."""

import re

import pytest

from tests.support import gpus, stacks
from tests.support.workspace import Workspace, checks, failed, write_files

RECIPE = """
version: 1
platform: rocm
module: tiny
memory: {build: 0.1}
ahead: [tiny.early]
"""
CASES = """
import pathlib, subprocess
import tiny

def check_python(context):
    from tiny import late
    context.note(f"late is {late.VALUE}")
    assert late.VALUE < 2

def check_program(context):
    table = pathlib.Path(tiny.__file__).with_name("table.csv")
    context.note(f"the table is {subprocess.check_output(['cat', table], text=True)}")
"""
SOURCE = {"tiny/early.py": "VALUE = 0", "tiny/late.py": "VALUE = 0", "tiny/table.csv": "0"}
# Built in this order. Each has its own `unique.txt`, which nothing reads.
BUMPS = {
    "first": {},
    "unread": {},
    "table": {"tiny/table.csv": "1"},
    "early": {"tiny/early.py": "VALUE = 1"},
    "bad": {"tiny/late.py": "VALUE = 2"},
    "still-bad": {"tiny/late.py": "VALUE = 2"},
}


def reused(cell):
    """Return the cases of a cell that did not run."""
    return {c["name"] for check in cell["checks"] for c in check["cases"] if c.get("reused")}


@pytest.fixture(scope="module")
def bumps(tmp_path_factory, base):
    workspace = Workspace(tmp_path_factory.mktemp("bumps"))
    recipe = {"recipe.yaml": RECIPE, "checks/compile.py": None, "checks/kernels_cpu.py": CASES}
    write_files(workspace.folder / "docker/libraries/tiny", recipe)
    pins = {name: workspace.source(name, SOURCE | changes) for name, changes in BUMPS.items()}
    workspace.matrix(pins, {"b": base})
    cells = workspace.build("--jobs=1").cells
    return workspace, {name: cells[f"tiny-{name}-b"] for name in BUMPS}


def test_cases_that_read_nothing_new_are_reused_with_their_notes(bumps):
    workspace, cells = bumps
    assert not reused(cells["first"])
    assert reused(cells["unread"]) == {"tiny/libtiny.so", "python", "program"}
    note = "reused 2 of 2 cases, since nothing that they read has changed"
    first, again = (checks(cells[name])["kernels-cpu"]["notes"] for name in ("first", "unread"))
    assert again == [*first, note] and "late is 0" in first
    assert f"kernels-cpu: {note}" in workspace.run("build", "tiny-unread-b").out


def test_a_file_that_another_program_or_the_fork_server_read_counts(bumps):
    _, cells = bumps
    assert "the table is 1" in checks(cells["table"])["kernels-cpu"]["notes"]
    assert reused(cells["early"]) == {"tiny/libtiny.so"}


def test_a_failure_is_found_and_never_reused(bumps):
    _, cells = bumps
    for name in ("bad", "still-bad"):
        assert list(failed(cells[name])) == ["kernels-cpu"]
        assert "python" not in reused(cells[name])


def test_verify_runs_every_case(bumps):
    workspace, _ = bumps
    cell = workspace.run("verify", "--json", "tiny-unread-b").cell
    assert cell["status"] == "cpu-verified" and not reused(cell)


def test_a_case_that_must_run_compiles_only_what_is_new(workspace, quick_base):
    stacks.add_recipes(workspace.folder)
    write_files(
        workspace.folder / "docker/libraries/tiny_cuda",
        {"checks/compile.py": "+SIMULATED_GPU = True"},
    )
    changes = {"first": {}, "python": {"tiny_cuda/ops.py": "+# a bump"}}
    for name, change in changes.items():
        stacks.cuda_source(workspace.folder / name, change)
    # With a torch, since `jit` does not run on a toolchain base.
    write_files(workspace.folder / "base", gpus.TORCH)
    dockerfile = f"FROM {quick_base['image']}\nCOPY torch /usr/lib/python3/dist-packages/torch\n"
    write_files(workspace.folder, {"base/Dockerfile": dockerfile})
    cuda = {"platform": "cuda", "archs": ["sm_90a"], "dockerfile": {"path": "base/Dockerfile"}}
    workspace.matrix({name: {"path": name} for name in changes}, {"b": cuda}, "tiny_cuda")
    cells = workspace.build("--jobs=1").cells
    for name in ("compile", "jit"):
        first, bump = (checks(cells[f"tiny_cuda-{pin}-b"])[name] for pin in ("first", "python"))
        assert first["status"] == bump["status"] == "passed"
        assert not any(case.get("reused") for case in bump["cases"])
        assert re.search(r"reused (\d+) of \1 compiles", str(bump["notes"]))
        assert "reused" not in str(first["notes"])
