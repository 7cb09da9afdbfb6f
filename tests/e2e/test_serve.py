"""The `serve` check, on the tiny engine and the tiny CUDA library."""

import json
import os
import time
from pathlib import Path

import pytest

from kmatrix.matrix.device_profiles import find_profile
from probe.simulation.setup import variables
from tests.support import gpus, stacks
from tests.support.workspace import ROOT, checks, failed, write_files

pytestmark = pytest.mark.heavy

ENGINE_FOLDER = "docker/engines/tiny-engine"
# The worker starts a process in a session of its own, tells its id, and never finishes.
HANGS = """+
def warm_up(step, options):
    import os, subprocess, time
    stray = subprocess.Popen(["sleep", "600"], start_new_session=True)
    with open(os.environ["PIDS"], "w") as file:
        print(os.getpid(), stray.pid, file=file)
    for second in range(6000):
        print(f"Still waiting after {second} s")
        time.sleep(0.1)
"""


@pytest.fixture
def install(workspace, built_simulator):
    """Return a function that installs the stack with changes, and returns verify's arguments."""
    gpus.copying_cc(workspace.folder / "bin", built_simulator)
    workspace.env["PATH"] = f"{workspace.folder / 'bin'}:{os.environ['PATH']}"
    stacks.add_recipes(workspace.folder)
    workspace.env["PYTHONPATH"] = f"{ROOT / 'tools'}:site"
    # The library's own checks would only take time, or find a fault before `serve` could.
    recipe = "version: 1\nplatform: cuda\nmodule: tiny_cuda\n"
    recipe += "caches: {tiny_cuda: {variable: TINY_CUDA_CACHE, files: '*/kernel.cubin'}}\n"
    changes = {"recipe.yaml": recipe, "checks/compile.py": None, "checks/kernels_gpu.py": None}
    write_files(workspace.folder / "docker/libraries/tiny_cuda", changes)

    def install(library=None, engine=None):
        write_files(stacks.install(workspace.folder / "site", library, engine), gpus.TORCH)
        return ["verify", "--here", "--json", "--simulate=H100", "--model=models/tiny"]

    return install


def cases(ran):
    """Return the cases of `serve`, by what follows the model and the device in their names."""
    return {case["name"].partition(": ")[2]: case for case in checks(ran.cell)["serve"]["cases"]}


def failures(ran):
    return {name: c["reason"] for name, c in cases(ran).items() if c["status"] == "failed"}


def data(ran):
    (run,) = checks(ran.cell)["serve"]["devices"]
    return run


def is_running(pid):
    return Path(f"/proc/{pid}").exists()


def test_a_stack_serves_each_of_its_models(workspace, base):
    models = {"one": {}, "two": {"devices": ["H200"], "args": {"tiny-engine": "--ranks 2"}}}
    stacks.write_stack(workspace, base, models=models)
    ran = workspace.build("tiny-stack-cuda")
    assert (ran.status, ran.cell["status"]) == (0, "cpu-verified")
    serve = checks(ran.cell)["serve"]
    assert {case["status"] for case in serve["cases"]} == {"passed"}
    assert {"one on H100: graph capture", "two on H200: tiny_cuda is used"} <= {
        case["name"] for case in serve["cases"]
    }
    assert any("simulated H100" in note for note in serve["notes"])
    one, two = serve["devices"]
    assert (one["ranks"], two["ranks"]) == (1, 2)
    # How concurrent requests fall into batches depends on timing, and so do a few launches.
    assert two["launches"] == {"tiny_cuda": pytest.approx(2 * one["launches"]["tiny_cuda"], 0.2)}
    assert one["compiles"]["tiny_cuda"] >= 8  # two shapes in four variants
    assert 5e6 < one["peak_memory"] < 5e8
    assert set(one["phases"]) == {"import", "load", "warm-up", "graph capture", "request"}


@pytest.mark.parametrize(
    ("library", "engine", "case", "causes"),
    [
        pytest.param(
            stacks.NO_NVRTC,
            None,
            "request",  # the start has no batch that is small enough to strike it
            ["tiny_cuda failed at a greedy request of 1 token", "cannot find -lnvrtc"],
            id="no libnvrtc",
        ),
        pytest.param(
            stacks.MISMATCHED_NVVM,
            None,
            "warm-up",
            ["tiny_cuda failed at warm-up", "Unsupported .version 9.5"],
            id="mismatched nvvm",
        ),
        pytest.param(
            stacks.REFUSES_A_SHAPE,
            None,
            "warm-up",
            ["tiny_cuda failed at warm-up: AssertionError: k = 640 is not a multiple of 256"],
            id="an assertion for a shape",
        ),
        pytest.param(
            stacks.WRONG_ARCH,
            None,
            "warm-up",
            ["tiny_cuda failed at warm-up", "sm_100", "sm_90"],
            id="no code for the arch",
        ),
        pytest.param(
            stacks.RECOMPILES,
            None,
            "kernels are reused",
            ["tiny_cuda recompiles for each token count", "51, 53, 55"],
            id="a recompile for each token count",
        ),
        pytest.param(
            None,
            stacks.TURNS_THE_LIBRARY_OFF,
            "tiny_cuda is used",
            ["tiny_cuda launched no kernel", "nvcc is too old"],
            id="turned off",
        ),
        pytest.param(
            stacks.TOO_MANY_THREADS,
            stacks.IGNORES_ERRORS,
            "launches",
            ["tiny_cuda", "gemm_", "2048"],
            id="a refused launch that the engine ignores",
        ),
        pytest.param(
            None,
            {"tiny_engine/worker.py": "+capture = lambda step: ctypes.string_at(0)"},
            "graph capture",
            ["tiny-engine failed at graph capture: crashed: Segmentation fault"],
            id="a crash",
        ),
    ],
)
def test_a_fault_fails_with_its_cause(workspace, install, library, engine, case, causes):
    ran = workspace.run(*install(library, engine))
    assert (ran.status, list(failed(ran.cell))) == (1, ["serve"])
    assert [cause for cause in causes if cause not in failures(ran)[case]] == []
    assert "on a simulated H100: warm-up\n" in ran.err
    assert "A worker failed" not in failed(ran.cell)["serve"]


def test_a_library_that_the_model_does_not_need_may_stay_unused(workspace, install):
    (workspace.folder / "models/tiny/config.json").write_text(
        json.dumps({"hidden_size": 256, "intermediate_size": 640})
    )
    ran = workspace.run(*install(engine=stacks.TURNS_THE_LIBRARY_OFF))
    assert (ran.status, checks(ran.cell)["serve"]["status"]) == (0, "passed")
    assert "for models in block FP8" in cases(ran)["tiny_cuda is used"]["reason"]
    assert cases(ran)["graph capture"]["status"] == "skipped"


def test_on_a_real_gpu_the_caches_show_what_was_compiled(
    workspace, install, built_simulator, tmp_path
):
    """The host claims a GPU, and the simulated one stands in for it without the check knowing."""
    verify = [word for word in install(stacks.RECOMPILES) if word != "--simulate=H100"]
    workspace.env |= variables(
        built_simulator, find_profile("H100", tmp_path).spec, tmp_path / "log"
    )
    gpus.pretend(workspace, gpus.H100)
    ran = workspace.run(*verify)
    assert list(failures(ran)) == ["kernels are reused"]
    assert cases(ran)["tiny_cuda is used"]["status"] == "passed"
    assert (data(ran).get("simulated", False), data(ran)["launches"]) == (False, {})

    serve = checks(workspace.run(*verify, "--", "--ranks=2").cell)["serve"]
    assert serve["status"] == "skipped"
    assert "ask for 2 GPUs, and it is given 1" in serve["reason"]


def test_a_call_that_is_not_modelled_skips_by_its_name(workspace, install):
    call = "+capture = lambda step: kernels.library().driver.call('cuArrayDestroy', None)"
    ran = workspace.run(*install(engine={"tiny_engine/worker.py": call}))
    serve = checks(ran.cell)["serve"]
    assert (serve["status"], failed(ran.cell)) == ("skipped", {})
    assert "cuArrayDestroy" in serve["reason"]


@pytest.mark.parametrize(
    ("arguments", "config", "message"),
    [
        (["--batch-size", "3"], None, "unrecognized arguments: --batch-size 3"),
        (["--ranks", "64"], None, "they ask for 64 GPUs, and `serve` takes 1 to 8"),
        ([], '{"hidden_size": 0}', "hidden_size must be positive, not 0"),
    ],
)
def test_what_the_engine_refuses_is_bad_input(workspace, install, arguments, config, message):
    if config:
        (workspace.folder / "models/tiny/config.json").write_text(config)
    ran = workspace.run(*install(), "--", *arguments)
    assert ran.status == 2
    assert message in ran.err


def test_an_engine_that_hangs_is_ended_with_all_its_processes(workspace, install, tmp_path):
    settings = workspace.folder / ENGINE_FOLDER / "engine.yaml"
    settings.write_text(settings.read_text().replace("patience: 60", "patience: 3"))
    workspace.env["PIDS"] = str(tmp_path / "pids")
    ran = workspace.run(*install(engine={"tiny_engine/worker.py": HANGS}))
    assert ran.status == 1
    assert "the engine hung" in failures(ran)["warm-up"]
    assert "in warm_up" in failures(ran)["warm-up"]
    assert not any(map(is_running, (tmp_path / "pids").read_text().split()))


def test_the_engine_ends_when_kmatrix_is_killed(workspace, install, tmp_path):
    pids = tmp_path / "pids"
    workspace.env["PIDS"] = str(pids)
    with workspace.start(*install(engine={"tiny_engine/worker.py": HANGS})) as process:
        while not (pids.exists() and pids.read_text()):
            assert process.poll() is None
            time.sleep(0.1)
        process.kill()
    deadline = time.monotonic() + 60
    while any(map(is_running, pids.read_text().split())):
        assert time.monotonic() < deadline
        time.sleep(0.1)
