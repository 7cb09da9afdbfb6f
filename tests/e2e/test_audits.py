"""A recipe's audits, an engine's own copy of the library, and other users in anyone's image."""

import pytest

from tests.support import docker
from tests.support.workspace import Workspace, checks, failed, write_files

RECIPE = {
    "recipe.yaml": "+vendored: host.copies.tiny\nscratch: tiny/build\n"
    "caches: {kernels: {folder: extras, files: '*.so'}}",
    "checks/audit.py": """
def check_tables(context):
    import tiny

    for name, required in getattr(tiny, "BAD_TABLES", {}).items():
        context.fail(name, f"{name} is cut short", required=required)
    context.share("tables", 2, 3)
""",
    "checks/contract.py": """
def check_used(context):
    context.note(f"{context.arch}: {' '.join(context.used)}")
    if "tiny.slow" in context.used:
        context.fail("slow", "it does not compile")
""",
}
INIT = "tiny/__init__.py"
# Loads once in a process, as a library that registers operators with torch does.
ONCE = "+import sys\nif hasattr(sys, 'taken'): raise RuntimeError('twice')\nsys.taken = True"
VENDOR = """
import pathlib, shutil
package = pathlib.Path(__file__).parent
shutil.copytree(package, package.parent / "host/copies/tiny")
(package.parent / "host/__init__.py").write_text("raise SystemExit('the engine was imported')")
"""
EMPTIES = "import os, shutil; shutil.rmtree(os.path.dirname(__file__) + '/build')"
PINS = {
    "sound": {"tiny/build/left.o": "", "tiny/warm.py": EMPTIES},
    "tables": {INIT: "+BAD_TABLES = {'gemm': True, 'moe': True, 'tuner': False}"},
    "nothing": {
        "tiny/ops.py": "+def compile_kernel(_): raise __import__('unittest').SkipTest('no')"
    },
    "twice": {INIT: ONCE, "tiny/warm.py": VENDOR},
    "served": {INIT: "+slow = scale"},
}


@pytest.fixture(scope="module")
def built(tmp_path_factory, base):
    workspace = Workspace(tmp_path_factory.mktemp("audits"))
    write_files(workspace.folder / "docker/libraries/tiny", RECIPE)
    write_files(workspace.folder, {"engine/serve/__init__.py": "import tiny\ntiny.slow(1)"})
    pins = {name: workspace.source(name, changes) for name, changes in PINS.items()}
    pins["served"]["serves"] = "engine"
    workspace.matrix(pins, {"b": base}, engines={"engine": {"path": "engine"}})
    cells = workspace.build().cells
    return workspace, {name: cells[f"tiny-{name}-b"] for name in PINS}


def test_a_share_is_reported_and_a_scratch_folder_may_be_emptied(built):
    cell = built[1]["sound"]
    assert cell["status"] == "cpu-verified"
    share = {"name": "tables", "arch": "gfx942", "count": 2, "of": 3}
    assert checks(cell)["compile"]["shares"] == [share]


def test_each_finding_is_a_case_and_a_tolerated_one_is_a_note(built):
    found = checks(built[1]["tables"])["compile"]
    assert found["status"] == "failed"
    assert [(case["name"], case["status"], case["required"]) for case in found["cases"]] == [
        ("kernel", "passed", True),
        ("tables gemm", "failed", True),
        ("tables moe", "failed", True),
        ("tables tuner", "failed", False),
    ]
    assert "tables tolerates tuner: tuner is cut short" in found["notes"]


def test_an_audit_cannot_pass_compile_when_nothing_compiled(built):
    assert built[1]["nothing"]["status"] == "skipped"


def test_only_what_a_served_engine_uses_is_audited(built):
    assert failed(built[1]["served"]) == {"contract": "used slow on gfx942: it does not compile"}
    assert not any("gfx942: " in note for note in checks(built[1]["sound"])["contract"]["notes"])


def test_an_engines_copy_that_cannot_load_beside_the_pin_fails_our_image(built):
    assert failed(built[1]["twice"]) == {
        "imports": "tiny beside host.copies.tiny on gfx942: RuntimeError: twice"
    }


@pytest.mark.parametrize(
    ("pin", "change", "note"),
    [
        ("twice", "true", "no process can load tiny beside host.copies.tiny: RuntimeError: twice"),
        (
            "sound",
            "chmod -R go= ops.py __pycache__",
            "a user who is not root cannot import tiny: PermissionError",
        ),
        ("sound", "chmod 700 /usr/bin/python3*", "only root was tried"),
    ],
)
def test_someone_elses_image_gets_a_note_for_what_it_never_promised(built, pin, change, note):
    workspace, cells = built
    lines = f'FROM {cells[pin]["tags"][0]}\nLABEL kmatrix.fingerprint=""\n'
    lines += f"RUN cd /usr/local/lib/python3*/site-packages/tiny && {change}"
    image = docker.derive("kmatrix-test:theirs", lines)
    cell = workspace.run("verify", "--image", image, "--toolchain", "--json").cell
    docker.docker("rmi", image)
    assert cell["status"] == "cpu-verified"
    assert any(each.startswith(note) for each in checks(cell)["imports"]["notes"])
