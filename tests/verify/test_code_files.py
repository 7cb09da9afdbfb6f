"""A check's key covers every file that the check runs, and few others.

The probe gets only the files in the key, so a missing one would break the check. These
tests work out what each check runs by following imports, and compare that with the table.
"""

import ast
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from kmatrix.matrix import known_libraries
from kmatrix.matrix.device_profiles import find_profile
from kmatrix.matrix.library import cases_file
from kmatrix.matrix.model import PortableModel
from kmatrix.records import CHECKS
from kmatrix.resources import DOCKER, read_files
from kmatrix.verify import code_files
from kmatrix.verify.requests import check_keys, plan_checks
from kmatrix.verify.target import CheckTarget, Simulation
from tests.support.workspace import ROOT

PROBE = DOCKER / "probe"
RECIPES = {recipe.name: recipe for recipe in known_libraries.known(ROOT)}
(VLLM,) = [engine for engine in known_libraries.known_engines(ROOT) if engine.name == "vllm"]
# These two choose among modules by the kind of process and by the job, so `entry_modules` names
# what they run for a check. Only their top-level imports are followed.
DISPATCHERS = ("probe.__main__", "probe.supervisor")
# What the host also asks of the probe with a check's files.
OTHER_JOBS = {"imports": ["other-user"], "warm": ["fill", "fit"]}
OTHER_CASES = {"compile": ["audit"]}  # what the probe also loads from a recipe for a check
# The runner loads this by name, and only for a case that asks for a simulated GPU.
SIMULATOR, SIMULATING = "probe.simulator", ("compile", "jit", "serve", "warm")


def named_modules(module: str, path: Path) -> set[str]:
    """Return the dotted names that a file imports anywhere, or holds as "module:function"."""
    tree = ast.parse(path.read_text())
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    names = set()
    for node in tree.body if module in DISPATCHERS else ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = [package.rsplit(".", node.level - 1)[0]] if node.level else []
            origin = ".".join([*parent, node.module] if node.module else parent)
            names.update(f"{origin}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.update(re.findall(r"^probe\.[\w.]*", node.value))
    return names


def files_run(check, recipe) -> set[Path]:
    """Return the files of the probe and of a recipe that a check may run."""
    modules = {}
    for package, folder in (("probe", PROBE), ("recipe", DOCKER / "libraries" / recipe.name)):
        for path in folder.rglob("*.py"):
            parts = path.relative_to(folder).with_suffix("").parts
            modules[".".join([package, *parts]).removesuffix(".__init__")] = path
    seen, pending = set(), entry_modules(check)
    while pending:
        name = pending.pop()
        if name.endswith("."):  # the start of a name that is completed at run time
            pending += [module for module in modules if module.startswith(name)]
        elif name == SIMULATOR and check.name not in SIMULATING:
            continue
        elif name not in seen:
            seen.add(name)
            pending.append(name.rpartition(".")[0])
            if name in modules:
                pending += named_modules(name, modules[name])
    return {modules[name] for name in seen if name in modules}


def entry_modules(check) -> list[str]:
    """Return the modules that the probe loads by name for a check."""
    supervisor = (PROBE / "supervisor.py").read_text()
    by_job = dict(re.findall(r'"([\w-]+)": "(probe\.[\w.]+):', supervisor))
    cases = [] if check.is_per_device else ["prepare"]
    if check.scope == "library":
        cases += [Path(cases_file(check.name)).stem, *OTHER_CASES.get(check.name, ())]
    return [
        *DISPATCHERS,
        *("probe.handshake", "probe.forkserver", "probe.child"),
        *(by_job[job] for job in (check.name, *OTHER_JOBS.get(check.name, ()))),
        *(["probe.reuse.cases"] if check.reuses else []),
        *(f"recipe.checks.{name}" for name in cases),
    ]


def names_below(folder: Path, paths) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in paths if path.is_relative_to(folder)}


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
@pytest.mark.parametrize("check", CHECKS.values(), ids=CHECKS)
def test_a_key_covers_every_file_that_the_check_runs(check, recipe):
    run = files_run(check, recipe)
    assert {"runner.py", "causes.py"} <= names_below(PROBE, run)
    if check.scope == "library":
        given = code_files.code_of(check, recipe)
        of_recipe = set(given.recipe)
    else:
        given = code_files.code_of_image(check, VLLM, (recipe,))
        of_recipe = {name.removeprefix(f"libraries/{recipe.name}/") for name in given.libraries}
    assert names_below(PROBE, run) <= set(given.probe)
    assert names_below(DOCKER / "libraries" / recipe.name, run) <= of_recipe


@pytest.mark.parametrize("check", CHECKS.values(), ids=CHECKS)
def test_a_check_lists_only_files_that_it_runs(check):
    run = names_below(PROBE, set().union(*(files_run(check, each) for each in RECIPES.values())))
    for entry in check.probe_files:
        assert any(name.startswith(entry) for name in run), entry


def target_with_every_check(recipe):
    """Return a target for which every check has a key, also those that need a simulated GPU."""
    model = PortableModel("m", {"config.json": b"{}"}, "m", devices=("H100",))
    device = find_profile("H100", ROOT)
    return CheckTarget(
        libraries=(recipe,),
        archs=("sm_90a",),
        platform="cuda",
        engines=(VLLM,),
        models=(model,),
        warm_for=Simulation(device, model),
        profiles=(device,),
        simulates=True,
    )


@pytest.fixture
def checks_changed_by(tmp_path, monkeypatch):
    """Return a function that edits one file in a copy of our code, and says which keys moved."""
    target = target_with_every_check(RECIPES["aiter"])

    def keys_with(name, edited):
        copy = tmp_path / name
        shutil.copytree(PROBE, copy / "probe")
        shutil.copytree(DOCKER / "simulated_gpu", copy / "simulated_gpu")
        for package in ("verify", "images", "contract", "records"):
            shutil.copytree(ROOT / "tools/kmatrix" / package, copy / package)
        if edited:
            with (copy / edited).open("a") as file:
                file.write("# edited\n")
        monkeypatch.setattr(code_files, "shipped", lambda folder: read_files(copy / folder))
        monkeypatch.setattr(code_files, "PACKAGE", copy)
        forget_keys()
        return check_keys(plan_checks(target, []))

    def changed_by(edited):
        before, after = keys_with("before", None), keys_with("after", edited)
        return {name for name in CHECKS if before[name] != after[name]}

    def forget_keys():
        code_files.code_of.cache_clear()
        code_files.code_of_image.cache_clear()
        code_files.simulator.cache_clear()
        code_files._host_hashes.cache_clear()

    yield changed_by
    forget_keys()


@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        ("probe/runner.py", set(CHECKS)),
        ("probe/a_file_that_no_check_lists.py", set(CHECKS)),
        ("probe/checks/discovery.py", set()),
        ("probe/checks/kernels_cpu.py", {"kernels-cpu"}),
        ("probe/checks/linkage.py", {"linkage", "compile"}),
        ("probe/gpu/trials.py", {"jit", "kernels-gpu"}),
        ("probe/checks/engine.py", {"engine"}),
        ("probe/serve/check.py", {"serve", "warm"}),
        ("probe/simulator.py", set(SIMULATING)),
        ("simulated_gpu/new.c", set(SIMULATING)),
        # The contract is judged with the data of `imports` and `identity`.
        ("probe/checks/imports.py", {"imports", "contract"}),
        ("verify/identity.py", {"identity", "contract"}),
        ("images/inventory.py", {"identity", "contract"}),
        ("verify/procedures.py", {"identity", "imports", "contract"}),
        ("contract/__init__.py", {"contract"}),
    ],
)
def test_an_edit_changes_the_keys_of_the_checks_that_run_the_file(
    checks_changed_by, edited, expected
):
    assert checks_changed_by(edited) == expected


@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        ("checks/compile.py", {"compile"}),
        ("checks/gpu/problems.py", {"jit", "kernels-gpu"}),
        ("checks/prepare.py", set(CHECKS) - {"serve", "warm"}),
    ],
)
def test_an_edit_of_a_recipes_cases_changes_only_their_check(edited, expected):
    recipe = RECIPES["aiter"]
    before, after = (
        check_keys(plan_checks(target_with_every_check(each), []))
        for each in (recipe, replace(recipe, files=recipe.files | {edited: b"# edited"}))
    )
    assert {name for name in CHECKS if before[name] != after[name]} == expected


def given_to_kernels_cpu(files):
    recipe = replace(
        RECIPES["deepgemm"], files={name: text.encode() for name, text in files.items()}
    )
    return code_files.code_of(CHECKS["kernels-cpu"], recipe)


@pytest.mark.parametrize(
    ("code", "needed"),
    [
        ("from .compile import helper", "checks/compile.py"),
        ("\ufefffrom . import (\r\n    other,\r\n    compile,\r\n)", "checks/compile.py"),
        ("from . import other, \\\n    compile", "checks/compile.py"),
        ("def f():\n    if x: import recipe.checks.compile as c", "checks/compile.py"),
        ("importlib.import_module('.compile', __package__)", "checks/compile.py"),
        ("Path(__file__).with_name('compile.py').read_text()", "checks/compile.py"),
        ("from .gpu.problems import sizes", "checks/gpu/problems.py"),
        ("from .kernels_gpu import sizes", "checks/gpu/problems.py"),
        ("(RECIPE / 'recipe.yaml').read_text()", "recipe.yaml"),
    ],
)
def test_another_checks_file_is_given_and_hashed_once_a_check_names_it(code, needed):
    files = {
        "recipe.yaml": "",
        "checks/compile.py": "",
        "checks/kernels_gpu.py": "from .gpu import problems",
        "checks/gpu/problems.py": "",
    }
    unrelated = {"checks/kernels_cpu.py": "import re\nre.compile('a gpu')"}
    assert set(given_to_kernels_cpu(files | unrelated).recipe) == set(unrelated)
    files["checks/kernels_cpu.py"] = code
    before, after = given_to_kernels_cpu(files), given_to_kernels_cpu(files | {needed: "x = 1"})
    assert after.recipe[needed] == b"x = 1"
    assert before.digest != after.digest


def test_a_recipe_that_imports_another_checks_part_of_the_probe_gets_all_of_it():
    usual = given_to_kernels_cpu({"checks/kernels_cpu.py": "from probe import elf"})
    reaching = given_to_kernels_cpu({"checks/kernels_cpu.py": "from probe.checks import linkage"})
    assert "checks/linkage.py" not in usual.probe
    assert set(reaching.probe) == set(read_files(PROBE))
