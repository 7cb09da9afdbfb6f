"""`bench/gpu.py engine` sees what an engine compiles, and misses each target when it should."""

import json
import os
import shutil
import subprocess
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from bench import gpu_engine
from bench.gpu_compiles import GRAPH, Compile, CompileWatch
from bench.gpu_server import EngineRun
from probe.warm import folder
from tests.support.workspace import ROOT

RUN = EngineRun(100.0, [], [[1], [2], [3], [4]], {"prefill": 1.0})


@pytest.fixture
def bench(tmp_path):
    """Return a function that runs the benchmark with a warm folder that has the named files."""
    program = tmp_path / "bin" / "vllm"
    program.parent.mkdir()
    program.write_text(f"#!{sys.executable}\n{(ROOT / 'tests/bench/small_vllm.py').read_text()}")
    program.chmod(0o755)
    weights, root = tmp_path / "weights", tmp_path / "root"
    weights.mkdir()
    (weights / "config.json").touch()
    manifest = {
        "engine": "vllm",
        "served_as": "Org/Model",
        "args": ["--max-num-batched-tokens=8", "--max-num-seqs=2"],
        "env": {},
        "root": str(root),
        "variables": {"VLLM_CACHE_ROOT": str(root / "vllm")},
        "config": {"vocab_size": 1000},
    }
    # As in a stack's image. A cold start must not use it.
    env = os.environ | manifest["variables"] | {"PATH": f"{program.parent}:{os.environ['PATH']}"}

    def run(names, *options):
        files = {f"vllm/{name}": weights / "config.json" for name in names}
        shutil.rmtree(tmp_path / "warm", ignore_errors=True)
        folder.write(tmp_path / "warm", manifest, ["vllm"], files)
        command = [sys.executable, ROOT / "bench/gpu.py", "engine", tmp_path / "warm"]
        command += [f"--weights={weights}", f"--keep={tmp_path / 'kept'}", *options]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    return run


def test_a_whole_cache_compiles_nothing_and_gives_the_same_tokens(bench, tmp_path):
    lines = bench(["graph", "0.o", "1.o"], "--rounds=1").stdout.splitlines()
    rows = [line for line in lines if line.startswith(("held", "MISSED"))]
    assert rows[:2] + rows[-2:] == [
        "held   with our cache, it compiled nothing",
        "held   from cold, it compiled cc1 2, graph 1",
        "held   8 prompts that end alike have 8 different answers",
        "held   with the tuner held, 8 of 8 answers are the GPU's own cache's",
    ]
    assert json.loads((tmp_path / "kept/filled-1.json").read_text())["compiles"] == []
    assert not (tmp_path / "root").exists()


def test_a_second_run_takes_up_the_cold_start_that_was_kept(bench):
    whole = ["graph", "0.o", "1.o"]
    assert "skipped tokens and times: no round" in bench(whole, "--rounds=0").stdout
    cold, ours, filled, row = bench(whole, "--only=start", "--rounds=1").stdout.splitlines()
    assert cold.startswith("cold: taken from ")
    assert [line.partition("; ")[2] for line in (ours, filled)] == ["compiled nothing"] * 2
    assert " s with our cache, " in row


def test_a_kernel_that_only_a_later_request_needs_is_a_miss(bench):
    done = bench(["graph", "0.o"], "--no-cold")
    assert done.returncode == 1
    assert "MISSED with our cache, it compiled cc1 1\n" in done.stdout
    assert "skipped the watch's control, tokens and times" in done.stdout


def test_a_compile_in_a_later_round_is_a_miss():
    starts = mock.Mock(**{"cold.return_value": RUN, "filled.return_value": RUN})
    starts.ours.side_effect = [RUN, replace(RUN, compiles=[Compile("ptxas", "a.ptx")]), RUN]
    options = Namespace(no_cold=False, simulate=False, rounds=1)
    rows = list(gpu_engine._compare_everything(starts, options))
    assert (False, "with our cache, it compiled ptxas 1\n  a.ptx") in rows


def test_a_simulated_gpu_is_not_asked_for_tokens(bench):
    done = bench([], "--simulate", "--only=tokens")
    assert (done.returncode, "a simulated GPU has neither" in done.stderr) == (2, True)


def test_caches_that_are_seeded_already_are_refused_and_kept(bench, tmp_path):
    (tmp_path / "root").mkdir()
    done = bench([])
    assert (done.returncode, "anew: remove it" in done.stderr) == (1, True)
    assert (tmp_path / "root").exists()


def test_an_engine_that_ends_is_quoted(bench, tmp_path):
    (tmp_path / "bin/vllm").write_text("#!/bin/sh\necho out of memory; exit 3")
    assert "ours-0: the engine exited with status 3\nout of memory" in bench([]).stderr


@pytest.mark.parametrize(("pages", "seen"), [(0, []), (200, ["NVRTC"])])
def test_a_compiler_inside_the_engine_is_seen_once_it_reads_its_library(tmp_path, pages, seen):
    watch = CompileWatch(tmp_path)
    library = tmp_path / "libnvrtc-builtins.so.13.0"
    source = """
    static volatile char tables[1 << 20] = {1};
    __attribute__((constructor)) void use(void) { for (int i = PAGES; i--;) tables[i << 12]++; }
    """
    command = ["cc", "-shared", "-fPIC", f"-DPAGES={pages}", "-xc", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    env = os.environ | watch.variables({"LD_PRELOAD": str(library)})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", "echo; read line"], env=env, **pipes) as engine:
        engine.stdout.readline()
        assert [each.kind for each in watch.compiles([engine.pid], "")] == seen


@pytest.mark.parametrize(
    ("kinds", "held"), [([], False), ([GRAPH], False), (["cc1"], False), ([GRAPH, "ptxas"], True)]
)
def test_the_cold_start_must_show_both_graphs_and_kernels(kinds, held):
    cold = replace(RUN, compiles=[Compile(kind, "") for kind in kinds])
    assert gpu_engine.control_row(cold)[0] is held


def test_tokens_must_vary_and_agree():
    def held(ours, filled):
        return [row[0] for row in gpu_engine.token_rows(ours, filled)]

    flat, other = replace(RUN, answers=[[1]] * 4), replace(RUN, answers=[[1], [2], [3], [5]])
    assert held(flat, flat) == [False, True]
    assert held(other, RUN) == [True, False]


@pytest.mark.parametrize(
    ("start", "prefill", "held"),
    [(114, 1.01, [True, True]), (116, 1.0, [False, True]), (100, 1.03, [True, False])],
)
def test_times_are_held_against_the_cache_that_the_gpu_filled(start, prefill, held):
    cold = replace(RUN, first_tokens=600.0)
    ours = replace(RUN, first_tokens=start, steady={"prefill": prefill})
    assert [row[0] for row in gpu_engine.time_rows(cold, [ours], [RUN])] == held


def test_a_model_that_is_served_by_its_path_must_be_there(tmp_path):
    with pytest.raises(SystemExit, match="the model at /no/model, so put it there"):
        gpu_engine.place_model({"served_as": "/no/model"}, Path("weights"), tmp_path)
