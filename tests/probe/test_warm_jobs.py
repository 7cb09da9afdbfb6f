"""The probe's jobs `fill`, `warm` and `fit`, on the tiny engine in this Python."""

import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

from kmatrix.host.gpus import Gpu
from kmatrix.host.log import Activity
from kmatrix.matrix.device_profiles import find_profile
from kmatrix.matrix.engine_recipe import EngineRecipe
from kmatrix.probe_client import protocol
from kmatrix.probe_client.python import Python
from kmatrix.resources import below
from kmatrix.store import Store
from kmatrix.verify.code_files import simulator
from kmatrix.verify.devices import profile_entry
from probe.simulation.build import build
from probe.simulation.setup import variables
from tests.support import gpus, stacks
from tests.support.workspace import write_files

pytestmark = pytest.mark.heavy

CONFIG = (stacks.TINY_ENGINE / "model" / "config.json").read_bytes()
MODEL = {"name": "tiny", "served_as": "org/tiny", "args": ["--ranks", "2"], "env": {"CC": "gcc"}}
LIBRARY = {
    "name": "tiny_cuda",
    "module": "tiny_cuda",
    "owns": [],
    "copies": [],
    "caches": {"tiny_cuda": {"variable": "TINY_CUDA_CACHE"}},
    "arch_variable": None,
    "pinned": True,
}
# Doubling never reaches 37 tokens. A fill tries every count up to the tiny engine's 64.
RARE_KERNEL = {"tiny_cuda/ops.py": "+variant = lambda m: 'rare' if m == 37 else 'usual'"}
# What real engines write beside their kernels.
WRITES_MORE = """+
def warm_up(step, options, warm_up=warm_up):
    import os, tempfile
    from pathlib import Path
    cache = Path(os.environ["TINY_CUDA_CACHE"])
    files = [cache / "fxgraph/ab/graph", cache / "gemm.best_config", cache / "build.lock"]
    files.append(cache / "module/build.ninja")
    files += [Path.home() / ".cache" / name for name in ("other/a.so", "other/a.c", "pip/index")]
    if "KMATRIX_FILL_NOTES" in os.environ:
        files.append(Path(tempfile.gettempdir(), "stray.so"))
    for file in files:
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(file.name)
    warm_up(step, options)
"""


class Stack:
    """The tiny stack, installed once, with the warm folder that one fill made of it."""

    def __init__(self, folder):
        self.folder = folder
        self.engine = EngineRecipe.read(stacks.TINY_ENGINE / "engine")
        self.profile = find_profile("H100", folder)
        self.simulator = build(folder)
        gpus.copying_cc(folder / "bin", self.simulator)
        site = stacks.install(folder / "site", RARE_KERNEL, {"tiny_engine/worker.py": WRITES_MORE})
        self.env = {"PYTHONPATH": str(site), "PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}
        self.filled = self.ask("fill")
        self.warm = folder / "filled" / "warm"

    def ask(self, check, *, env=None, gpu=None, config=CONFIG, into=None, files=None, **entries):
        job = {
            "check": check,
            "archs": ["sm_90a"],
            "timeout": 60,
            "engine": {"name": "tiny-engine", **self.engine.portable.spec},
            "libraries": [LIBRARY],
            "simulated": None if gpu else profile_entry(self.profile),
            "model": MODEL,
            **entries,
        }
        setup = protocol.Setup(files=simulator().files | below("model", {"config.json": config}))
        python = Python(sys.executable, Store(self.folder / "store"))
        recipe = {**self.engine.files, **(files or {})}
        with (
            mock.patch.dict(os.environ, self.env | (env or {})),
            Activity("test", mock.Mock()).logged(check, self.folder / "log") as log,
            protocol.started(python, job, recipe, log, gpu, setup) as probe,
        ):
            answer = probe.answer()
            if "folder" in answer["data"]:
                probe.channel.fetch(answer["data"]["folder"], into or self.folder / "filled")
        return answer


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    return Stack(tmp_path_factory.mktemp("warm"))


@pytest.fixture
def copy(stack, tmp_path):
    """Return a copy of the warm folder, whose files have lost their times as in a registry."""
    return shutil.copytree(stack.warm, tmp_path / "a volume", copy_function=shutil.copyfile)


def with_status(answer, status):
    cases = (case for case in answer["cases"] if case["status"] == status)
    return {case["name"].rpartition(": ")[2]: case["reason"] for case in cases}


def test_a_fill_keeps_what_was_compiled_and_no_timing(stack):
    assert with_status(stack.filled, "failed") == {}
    manifest = stack.filled["data"]["manifest"]
    assert manifest == json.loads((stack.warm / "warm.json").read_text())
    # Two shapes in two variants and the host's module, one in HOME, and one graph.
    assert manifest["kernels"] == {"tiny_cuda": 5, "home": 1, "inductor": 1}
    kept = {path.name for path in (stack.warm / "caches").rglob("*")}
    assert {"gemm_rare_320_256.sm_90", "a.so", "a.c", "graph"} <= kept
    assert not {"gemm.best_config", "build.lock", "index"} & kept
    assert manifest["left_to_the_gpu"] == ["Inductor's choice of a kernel's config"]
    (lost,) = manifest["not_kept"]
    assert lost.endswith("/stray.so)")
    assert not Path(manifest["root"]).exists()
    assert stack.filled["data"]["variables"]["TINY_CUDA_CACHE"] == f"{manifest['root']}/tiny_cuda"


def test_a_second_start_compiles_nothing(stack, copy):
    answer = stack.ask("warm", warm_folder=str(copy))
    assert with_status(answer, "failed") == with_status(answer, "skipped") == {}
    assert answer["data"]["compiles"] == {}
    assert answer["data"]["launches"]["tiny_cuda"] > 0


@pytest.mark.parametrize("device", ["simulated", "real"])
def test_a_missing_kernel_and_graph_are_named(stack, copy, tmp_path, device):
    kernel = "gemm_usual_320_256.sm_90/kernel.cubin"
    write_files(copy / "caches/tiny_cuda", {kernel: None, "fxgraph/ab/graph": None})
    # The host claims two GPUs, and the simulated ones stand in without the check knowing.
    real = {
        "gpu": Gpu("cuda", "NVIDIA H100 80GB HBM3", "sm_90", "580"),
        "env": variables(stack.simulator, stack.profile.spec, tmp_path / "log"),
        "model": MODEL | {"args": []},
    }
    answer = stack.ask("warm", warm_folder=str(copy), **(real if device == "real" else {}))
    failures = with_status(answer, "failed")
    assert f"tiny_cuda/{kernel} is missing" in failures["the warm folder is whole"]
    assert failures["no graph is compiled"] == "tiny_cuda compiled fxgraph/ab/graph"
    # One rank has other shapes than two.
    compiled = kernel if device == "simulated" else "gemm_usual_256_640.sm_90/kernel.cubin"
    assert failures["no kernel is compiled"].startswith("tiny_cuda compiled ")
    assert compiled in failures["no kernel is compiled"]


def test_caches_that_are_in_use_skip_the_check_and_are_left_alone(stack):
    root = Path(stack.filled["data"]["manifest"]["root"])
    root.mkdir()
    try:
        answer = stack.ask("warm", warm_folder=str(stack.warm))
    finally:
        root.rmdir()
    assert "would hide a miss" in with_status(answer, "skipped")["start"]


def test_the_folder_fits_where_it_was_made(stack):
    reworded = MODEL | {"args": ["--port", "1", "--ranks=2"]}
    config = CONFIG.replace(b"\n", b"\r\n")
    answer = stack.ask("fit", warm_folder=str(stack.warm), model=reworded, config=config)
    assert {case["status"] for case in answer["cases"]} == {"passed"}


def test_each_factor_that_differs_is_named(stack, copy):
    manifest = json.loads((copy / "warm.json").read_text())
    manifest["releases"]["tiny-engine"] = "0.9"
    write_files(copy, {"warm.json": json.dumps(manifest), "caches/home/.cache/other/a.c": "x"})
    answer = stack.ask(
        "fit",
        warm_folder=str(copy),
        gpu=Gpu("cuda", "NVIDIA H200", "sm_90", "580"),
        env={"DG_JIT_USE_NVRTC": "1", "TRITON_API_KEY": "hunter2", "UNRELATED": "1"},
        model=MODEL | {"served_as": "/models/tiny", "args": ["--eager"]},
        config=CONFIG.replace(b"640", b"512"),
    )
    failures = with_status(answer, "failed")
    assert "hunter2" not in failures["variables"]
    assert failures.pop("variables").startswith(
        "DG_JIT_USE_NVRTC is 1, and was not set in the fill; TRITON_API_KEY is a secret"
    )
    assert failures == {
        "files": "home/.cache/other/a.c has been changed",
        "GPU": "the GPU is NVIDIA H200, and was NVIDIA H100 80GB HBM3 in the fill",
        "installation": "tiny-engine is 1.0, and was 0.9 in the fill",
        "model's name": "the model's name is /models/tiny, and was org/tiny in the fill",
        "model's config": "intermediate_size is 512, and was 640 in the fill",
        "arguments": "--eager is given, and was not given in the fill; "
        "--ranks is not given, and was 2 in the fill",
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"builds": {"tiny-cuda": "0", "tiny-engine": "0"}}, "another build of the same release"),
        ({"installed": 1}, "ninja would build again"),
        ({"has_file_program": not shutil.which("file")}, "Triton compiles its launchers"),
    ],
)
def test_the_same_releases_may_not_be_enough(stack, copy, change, message):
    manifest = json.loads((copy / "warm.json").read_text())
    (copy / "warm.json").write_text(json.dumps(manifest | change))
    failures = with_status(stack.ask("fit", warm_folder=str(copy)), "failed")
    assert message in failures["installation"]


def test_a_folder_from_before_a_factor_was_recorded_still_fits(stack, copy):
    manifest = json.loads((copy / "warm.json").read_text())
    del manifest["has_file_program"]
    (copy / "warm.json").write_text(json.dumps(manifest))
    assert "installation" in with_status(stack.ask("fit", warm_folder=str(copy)), "passed")


def test_what_is_not_known_is_skipped(stack):
    answer = stack.ask("fit", warm_folder=str(stack.warm), model=None, simulated=None)
    skipped = set(with_status(answer, "skipped"))
    assert skipped == {"GPU", "model's name", "model's config", "arguments"}


def test_a_folder_that_is_none_fails(stack, tmp_path):
    (reason,) = with_status(stack.ask("fit", warm_folder=str(tmp_path)), "failed").values()
    assert f"{tmp_path}/warm.json cannot be read" in reason


def test_a_fill_from_the_store_has_the_cubins_of_one_with_no_pool(stack, tmp_path):
    def cubins(folder):
        return {path.parent.name: path.read_bytes() for path in folder.rglob("*.cubin")}

    assert stack.filled["data"]["kernel_store"] == {"compiled": 4, "reused": 0}
    again = stack.ask("fill", into=tmp_path / "again")
    assert again["data"]["kernel_store"] == {"compiled": 0, "reused": 4}
    alone = stack.ask("fill", into=tmp_path / "alone", env={"KMATRIX_KERNEL_STORE": "0"})
    assert "kernel_store" not in alone["data"]
    assert len(cubins(stack.warm)) == 4
    assert cubins(stack.warm) == cubins(tmp_path / "again") == cubins(tmp_path / "alone")


def test_a_run_that_fails_keeps_its_kernels(stack):
    # The first shape compiles, and the library refuses the second one's k.
    config = CONFIG.replace(b"640", b"200")
    runs = [stack.ask("serve", model=MODEL | {"args": []}, config=config) for _ in range(2)]
    assert all("k = 200" in with_status(run, "failed")["warm-up"] for run in runs)
    assert [run["data"]["kernel_store"] for run in runs] == [
        {"compiled": 1, "reused": 0},
        {"compiled": 0, "reused": 1},
    ]
    assert runs[0]["data"]["compiles"] == runs[1]["data"]["compiles"]


AHEAD = b"""
import os
from tiny_cuda import jit
for name in ("gemm_usual_320_256", "a_wrong_guess"):
    jit.compile_kernel(name, "sm_90")
open(os.environ["DONE"], "w").close()
"""
WAITS_FOR_IT = b"""
def command(start, command=command):
    script = 'until [ -e "$DONE" ]; do sleep 0.05; done; exec "$@"'
    return ["sh", "-c", script, "-", *command(start)]
"""


def test_what_is_compiled_ahead_is_kept_only_if_the_engine_uses_it(stack, tmp_path):
    files = {"ahead.py": AHEAD, "server.py": stack.engine.files["server.py"] + WAITS_FOR_IT}
    answer = stack.ask("fill", files=files, env={"DONE": str(tmp_path / "done")}, into=tmp_path)
    assert answer["data"]["kernel_store"] == {"compiled": 1, "reused": 4}
    assert answer["data"]["manifest"]["kernels"] == stack.filled["data"]["manifest"]["kernels"]
    assert not list(tmp_path.rglob("a_wrong_guess*"))


@pytest.mark.parametrize(("flag", "builds"), [("", False), ("-DANOTHER_LIBC", True)])
def test_the_simulated_gpu_is_compiled_once_for_each_toolchain(stack, tmp_path, flag, builds):
    script = f'echo "$*" >> {tmp_path}/commands; exec {stack.folder}/bin/cc {flag} "$@"'
    gpus.program(tmp_path, "cc", script)
    env = {"PATH": f"{tmp_path}:{stack.env['PATH']}"}
    answer = stack.ask("serve", model=MODEL | {"args": []}, env=env)
    assert with_status(answer, "failed") == with_status(answer, "skipped") == {}
    assert ("libkmatrix_gpu.so" in (tmp_path / "commands").read_text()) is builds


@pytest.mark.parametrize("name", ["hurried.py", "variants.py"])
def test_only_a_fill_loads_the_engines_shortcuts_and_variants(stack, tmp_path, name):
    marks = tmp_path / "marks"
    patch = f"AFTER_IMPORT = {{'tiny_engine': lambda _: open({str(marks)!r}, 'w').close()}}"
    options = {"files": {name: patch.encode()}, "model": MODEL | {"args": []}}
    assert with_status(stack.ask("serve", **options), "failed") == {}
    assert not marks.exists()
    stack.ask("fill", into=tmp_path / "filled", **options)
    assert marks.exists()
