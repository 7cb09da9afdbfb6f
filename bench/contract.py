"""Time `kmatrix check` beside ty and pyright, on vLLM against AITER, both already downloaded."""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from bench.measure import KMATRIX, Row, Run, environment, fastest, sooner, store_of_downloads, timed
from kmatrix.store import Store
from tests.support.sources import open_source

ENGINE, LIBRARY = "vllm==0.33.0", "amd-aiter==0.1.7.post2.dev18"
# The next commit edits these, which are among the largest that the engine reaches.
EDITED = ("fused_moe.py", "mla.py", "ops/attention.py")


def next_commit(library: Path, target: Path) -> Path:
    """Copy AITER to `target`, with the small edits that one commit might make."""
    shutil.copytree(library / "aiter", target / "aiter")
    shutil.copytree(library / "aiter_meta/csrc", target / "aiter_meta/csrc")
    for name in EDITED:
        file = target / "aiter" / name
        file.write_text(f"{file.read_text()}\n\ndef added_by_the_next_commit(x):\n    return x\n")
    return target


def rows(scratch: Path, rounds: int) -> Iterator[Row]:
    """Yield the times of a first check and of the next commit's, and the peak memory."""
    absent = [tool for tool in ("ty", "pyright") if not shutil.which(tool)]
    if absent:
        sys.exit(f"not on PATH: {', '.join(absent)}; install with `pip install ty pyright`")
    engine, library = (open_source(source, Store.default()).path for source in (ENGINE, LIBRARY))
    imports = re.compile(rb"(import|from) aiter\b")
    files = [str(f) for f in sorted(engine.glob("vllm/**/*.py")) if imports.search(f.read_bytes())]
    store = store_of_downloads(scratch / "store")
    env = environment(scratch, store)
    edited = str(next_commit(library, scratch / "next"))

    def check(source: str) -> Run:
        command = [*KMATRIX, "check", "--engine", ENGINE, "--library", source]
        return timed(command, scratch, env, "uses of aiter")

    def first() -> Run:
        shutil.rmtree(store / "contract", ignore_errors=True)
        return check(LIBRARY)

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", scratch / "empty"], check=True)
    python = str(scratch / "empty/bin/python")
    ty = ["ty", "check", "--python", python, "--extra-search-path", str(library)]
    ty += ["--output-format", "concise", *files]
    best = fastest(
        rounds,
        first=first,
        next=lambda: check(edited),
        ty=lambda: timed(ty, engine, env, "diagnostics"),
    )
    config = scratch / "pyrightconfig.json"
    config.write_text(json.dumps({"extraPaths": [str(engine), str(library)]}))
    pyright = ["pyright", "--project", str(config), "--pythonpath", python, *files]
    ours = best["first"].seconds
    yield sooner("than ty", best["ty"].seconds, ours, 1)
    yield sooner("than pyright", timed(pyright, engine, shows=" errors,").seconds, ours, 10)
    yield sooner("the next commit", ours, best["next"].seconds, 3)
    yield Row("MB", best["first"].megabytes, f"{len(files)} files import AITER", most=1024)
