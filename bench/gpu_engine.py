"""Time vLLM's start from cold, with a folder of `kmatrix warm`, and with the GPU's own caches.

Run it where `vllm` is on PATH, in the installation that the folder was made in. Exits 1 if a target
is missed. docs/project/benchmarks.md has the method.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.gpu_compiles import GRAPH, Compile
from bench.gpu_server import EngineRun, Server, Work
from kmatrix.matrix.device_profiles import find_profile
from probe.serve import patches
from probe.serve.api import number
from probe.simulation import build, setup

Row = tuple[bool, str]

_MOST_START = 1.15  # times the start with caches that the GPU filled
_MOST_STEADY = 1.02  # the same for steady work, where the margin is only for noise
_HELD_TUNER = Path(__file__).with_name("gpu_held_tuner.py")
_QUOTED = 5  # compiles of a run that should have had none
# Loopback is all that the engine needs. None of these is in a cache's key.
_LOCAL = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_RPC_BASE_PATH": ".",  # a socket's path has 107 bytes at most
    "VLLM_LOGGING_LEVEL": "INFO",  # compiled graphs are read from the log
}


class Starts:
    """Starts the server with one kind of cache or another."""

    def __init__(self, server: Server, folder: Path, env: Mapping[str, str], scratch: Path) -> None:
        self._server, self._folder, self._scratch = server, folder, scratch
        self._own = server.results / "own-caches"
        self._manifest = read_manifest(folder)
        # An image may set these. Without them, every cache is below HOME or TMPDIR.
        moving = {*self._manifest["variables"], "KMATRIX_WARM", "XDG_CACHE_HOME", "CUDA_CACHE_PATH"}
        self._env = {name: value for name, value in env.items() if name not in moving}
        self._env |= self._manifest["env"] | _LOCAL

    def ours(self, name: str, work: Work = Work.EVERYTHING) -> EngineRun:
        """Start as a new pod does: with the warm folder, and with nothing of an earlier run."""
        try:
            launcher = [sys.executable, str(self._folder / "seed.py")]
            return self._run(name, work, self._scratch / name, launcher)
        finally:
            shutil.rmtree(self._manifest["root"], ignore_errors=True)

    def cold(self) -> EngineRun:
        """Start with empty caches, unless the results hold a finished cold start and its caches."""
        figures = self._server.results / "cold.json"
        if figures.exists() and self._own.is_dir():
            print(f"cold: taken from {figures}")
            return EngineRun.read(figures)
        figures.unlink(missing_ok=True)
        shutil.rmtree(self._own, ignore_errors=True)
        return self._run("cold", Work.EVERYTHING, self._own)

    def filled(self, name: str, work: Work = Work.EVERYTHING) -> EngineRun:
        """Start with the caches that the cold start left."""
        return self._run(name, work, self._own)

    def _run(self, name: str, work: Work, user: Path, launcher: Sequence[str] = ()) -> EngineRun:
        places = {"HOME": user / "home", "TMPDIR": user / "tmp"}
        watch = self._scratch / f"watch-{name}"
        for place in (*places.values(), watch):
            place.mkdir(parents=True, exist_ok=True)
        env = self._env | {variable: str(place) for variable, place in places.items()}
        if work == Work.EVERY_LENGTH:  # such a run is only for its tokens
            env |= patches.variables([_HELD_TUNER], env)
        run = self._server.run(name, work, env, watch, launcher)
        # A cold start takes many minutes, and this much is worth having if it is cut short.
        print(f"{name}: first tokens after {run.first_tokens:.1f} s; {_count(run.compiles)}")
        sys.stdout.flush()
        return run


def compile_row(ours: EngineRun) -> Row:
    """Ours must compile nothing."""
    quoted = "".join(f"\n  {each.evidence[:400]}" for each in ours.compiles[:_QUOTED])
    return not ours.compiles, f"with our cache, it {_count(ours.compiles)}{quoted}"


def control_row(cold: EngineRun) -> Row:
    """The watch must see a cold start's graphs and kernels, or its silence would prove nothing."""
    kinds = {each.kind for each in cold.compiles}
    return kinds > {GRAPH}, f"from cold, it {_count(cold.compiles)}"


def token_rows(ours: EngineRun, filled: EngineRun) -> Iterator[Row]:
    """Ours must give the tokens of the GPU's own cache. That counts only if those vary."""
    total, distinct = len(filled.answers), len(set(map(tuple, filled.answers)))
    yield distinct > total / 2, f"{total} prompts that end alike have {distinct} different answers"
    same = _agreeing(ours, filled)
    yield same == total, f"with the tuner held, {same} of {total} answers are the GPU's own cache's"


def _agreeing(one: EngineRun, other: EngineRun) -> int:
    return sum(a == b for a, b in zip(one.answers, other.answers, strict=True))


def time_rows(
    cold: EngineRun, ours: Sequence[EngineRun], filled: Sequence[EngineRun]
) -> Iterator[Row]:
    """Ours must start nearly as soon as with the GPU's own cache, and then be as fast."""
    mine, theirs = (min(run.first_tokens for run in runs) for runs in (ours, filled))
    text = f"first tokens: {cold.first_tokens:.1f} s cold, {_against(mine, theirs)}"
    yield mine <= theirs * _MOST_START, text
    for work in ours[0].steady:
        mine, theirs = (min(run.steady[work] for run in runs) for runs in (ours, filled))
        yield mine <= theirs * _MOST_STEADY, f"{work}: {_against(mine, theirs)}"


def _against(mine: float, theirs: float) -> str:
    return f"{mine:.4g} s with our cache, {theirs:.4g} s with the GPU's: {mine / theirs:.3f} times"


def _count(compiles: Sequence[Compile]) -> str:
    counts = sorted(Counter(each.kind for each in compiles).items())
    return "compiled " + (", ".join(f"{kind} {count}" for kind, count in counts) or "nothing")


def read_manifest(folder: Path) -> dict[str, Any]:
    """Return the warm.json of a folder that was made for vLLM."""
    try:
        manifest = json.loads((folder / "warm.json").read_bytes())
    except (OSError, ValueError) as error:
        sys.exit(f"{folder} is not a folder of `kmatrix warm --output`: {error}")
    if manifest["engine"] != "vllm":
        sys.exit(f"{folder} was made for {manifest['engine']}, and this benchmark starts vLLM")
    return dict(manifest)


def place_model(manifest: Mapping[str, Any], weights: Path | None, workdir: Path) -> None:
    """Put the model where its name leads from `workdir`, since that name is in the cache's key."""
    place = workdir / manifest["served_as"]
    if not place.resolve().is_relative_to(workdir):
        if weights or not place.is_dir():
            sys.exit(f"the cache is for the model at {manifest['served_as']}, so put it there")
    elif weights:
        place.parent.mkdir(parents=True, exist_ok=True)
        place.symlink_to(weights.resolve())
    else:
        place.mkdir(parents=True)
        (place / "config.json").write_text(json.dumps(manifest["config"]))
        writer = Path(__file__).with_name("gpu_weights.py")
        if subprocess.call([sys.executable, writer, place]):
            sys.exit(f"no weights could be written for {manifest['served_as']}")


def _simulated_gpu(manifest: Mapping[str, Any], scratch: Path) -> dict[str, str]:
    profile = find_profile(manifest["device"], Path.cwd())
    ranks = number(manifest["args"], "--tensor-parallel-size", "-tp", default=1)
    built = build.build(scratch / "built")
    return setup.variables(built, profile.spec, scratch / "simulated.log", ranks)


def _arguments(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/gpu.py engine", description=__doc__)
    parser.add_argument("folder", type=Path, help="of `kmatrix warm --output`")
    parser.add_argument("--weights", type=Path, help="the model's folder; by default, random ones")
    parser.add_argument(
        "--rounds",
        type=int,
        choices=range(10),
        default=2,
        metavar="N",
        help="of each warm start; 0 ends after the cold start",
    )
    parser.add_argument("--no-cold", action="store_true", help="only start once with our cache")
    parser.add_argument(
        "--only", choices=("start", "tokens"), help="compare only this with the GPU's own cache"
    )
    parser.add_argument(
        "--keep",
        type=Path,
        help="a folder for each run's log and figures; a cold start that it holds is not repeated",
    )
    parser.add_argument("--simulate", action="store_true", help="with no GPU: only the compiles")
    options = parser.parse_args(words)
    if options.only and options.simulate:
        parser.error("--only compares tokens or times, and a simulated GPU has neither")
    return options


def rows(words: Sequence[str]) -> Iterator[Row]:
    """Run the benchmark that the command line asks for, and yield whether each target held."""
    options = _arguments(words)
    manifest = read_manifest(options.folder)
    if Path(manifest["root"]).exists():
        sys.exit(f"each start must seed {manifest['root']} anew: remove it, if no engine uses it")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary).resolve()
        workdir, results = scratch / "work", (options.keep or scratch).resolve()
        for place in (workdir, results):
            place.mkdir(parents=True, exist_ok=True)
        place_model(manifest, options.weights, workdir)
        vocabulary = manifest["config"]["vocab_size"]
        server = Server(manifest["served_as"], manifest["args"], vocabulary, workdir, results)
        env = os.environ | (_simulated_gpu(manifest, scratch) if options.simulate else {})
        starts = Starts(server, options.folder.resolve(), env, scratch)
        if options.only:
            cold = starts.cold()
            if options.only == "tokens":
                yield from _compare_tokens(starts)
            else:
                yield from time_rows(cold, *_rounds(starts, options.rounds or 1, Work.FIRST_TOKENS))
        else:
            yield from _compare_everything(starts, options)


def _compare_everything(starts: Starts, options: argparse.Namespace) -> Iterator[Row]:
    # Ours is first. It shows a miss soonest, and it pays for reading the files from disk.
    yield compile_row(starts.ours("ours-0"))
    if options.no_cold:
        print("skipped the watch's control, tokens and times: they need a cold start")
        return
    cold = starts.cold()
    yield control_row(cold)
    if options.simulate or not options.rounds:
        why = "a simulated GPU runs no kernel" if options.simulate else "no round was asked for"
        print(f"skipped tokens and times: {why}")
        return
    ours, filled = _rounds(starts, options.rounds, Work.EVERYTHING)
    yield from (compile_row(run) for run in ours if run.compiles)  # a later start may miss too
    yield from time_rows(cold, ours, filled)
    mine, theirs = (_agreeing(runs[0], cold) for runs in (ours, filled))
    print(f"with the tuner free, {mine} of our answers are the cold start's, {theirs} of the GPU's")
    yield from _compare_tokens(starts)


def _rounds(starts: Starts, count: int, work: Work) -> tuple[list[EngineRun], list[EngineRun]]:
    """Start with our cache and with the GPU's own in turn, and return the runs of each."""
    ours, filled = [], []
    for turn in range(1, count + 1):
        ours.append(starts.ours(f"ours-{turn}", work))
        filled.append(starts.filled(f"filled-{turn}", work))
    return ours, filled


def _compare_tokens(starts: Starts) -> Iterator[Row]:
    ours = starts.ours("ours-tokens", Work.EVERY_LENGTH)
    yield from token_rows(ours, starts.filled("filled-tokens", Work.EVERY_LENGTH))
