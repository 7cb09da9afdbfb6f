"""Time starting up, and commands on a large matrix."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from bench.baseline import ByHand, remove_images
from bench.cells import built_base
from bench.measure import KMATRIX, ROOT, Row, Run, environment, fastest, slower, sooner, timed
from kmatrix.matrix.cells import Matrix
from kmatrix.store import Store
from tests.support.workspace import Workspace, tiny_source

_BASE = {"platform": "rocm", "image": "debian:trixie-slim", "toolchain": True, "archs": ["gfx942"]}
_BASE |= {"apt": ["python3", "python3-pip", "gcc", "libc6-dev"]}


def start(scratch: Path, rounds: int) -> Iterator[Row]:
    """Time `--help` and `list` beside `nox --list`."""
    (scratch / "noxfile.py").write_text("import nox\n\n@nox.session\ndef tests(session): ...\n")
    env = environment(scratch, Store.default().root)
    best = fastest(
        rounds,
        nox=lambda: timed([sys.executable, "-m", "nox", "--list"], scratch, env),
        help=lambda: timed([*KMATRIX, "--help"], ROOT, env),
        list=lambda: timed([*KMATRIX, "list"], ROOT, env),
    )
    for name in ("help", "list"):
        yield slower(f"{name} beside nox --list", best["nox"].seconds, best[name].seconds, 2)


def scale(scratch: Path, rounds: int) -> Iterator[Row]:
    """Time `list` on 100 cells and on 1,000, each planned as far as its fingerprint."""

    def listing(pins: int, bases: int) -> Run:
        folder = scratch / f"{pins}x{bases}"
        if not folder.exists():
            space = Workspace(folder)
            root = _BASE | {"image": f"registry.invalid/base@sha256:{'0' * 64}"}
            space.matrix(
                {f"p{index}": space.source(f"p{index}") for index in range(pins)},
                {f"b{index}": root | {"epoch": index} for index in range(bases)},
            )
        run = timed([*KMATRIX, "list", "--json"], folder, environment(scratch, folder / "store"))
        assert run.text.count('"fingerprint": "') == pins * bases
        return run

    best = fastest(rounds, few=lambda: listing(25, 4), many=lambda: listing(100, 10))
    yield slower("1,000 cells beside 100", best["few"].seconds, best["many"].seconds, 12)


def quiet(scratch: Path, rounds: int) -> Iterator[Row]:
    """Time a build of 100 cells in which nothing has changed.

    They are wheels of the tests' tiny library, whose checks are far quicker than a real one's.
    """
    space, pins = Workspace(scratch / "ours"), [f"bench{index}" for index in range(100)]
    wheels = {pin: {"wheel": str(_wheel(scratch, pin))} for pin in pins}
    space.matrix(wheels, {"b": _BASE})
    env = environment(scratch, Store.default().root)
    cell = Matrix.read(space.folder / "matrix.yaml").cells[0]
    by_hand = ByHand(cell, built_base(space.folder, env), scratch)
    try:
        ours = fastest(rounds, build=lambda: timed([*KMATRIX, "build"], space.folder, env))["build"]
        for pin in pins:
            by_hand.build(pin)
        builds, checks = (sum(map(work, pins)) for work in (by_hand.build, by_hand.check))
    finally:
        remove_images("kmatrix:tiny-bench*")
    yield sooner("nothing changed, 100 cells", builds + checks, ours.seconds, 20)
    yield Row("MB", ours.megabytes, f"the baseline's builds alone take {builds:.0f} s", most=200)


def _wheel(scratch: Path, pin: str) -> Path:
    """Build a new wheel of the tiny library in the baseline's context, and return its path."""
    source, out = tiny_source(scratch / "source"), scratch / "context" / pin
    out.mkdir(parents=True)
    command = ["sh", ROOT / "tests/tiny/recipe/build.sh"]
    env = os.environ | {"KMATRIX_OUT": str(out), "KMATRIX_DESCRIBE": ""}
    subprocess.run(command, cwd=source, env=env, check=True)
    shutil.rmtree(source)
    return next(out.glob("*.whl"))
