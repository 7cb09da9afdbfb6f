"""Time a real cell's first build and its bumps, beside a plain Dockerfile on the same base."""

import json
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from bench import new_runner
from bench.baseline import ByHand, docker, remove_images
from bench.measure import KMATRIX, ROOT, Row, environment, slower, sooner, timed
from kmatrix.matrix.cells import Matrix
from kmatrix.store import Store
from tests.support.git import Repo
from tests.support.sources import open_source

_ENGINE = "vllm==0.33.0"
_FILES = """
import hashlib, json, pathlib, sys, sysconfig
site = pathlib.Path(sysconfig.get_path("purelib"))
tops = [top for pattern in sys.argv[1:] for top in site.glob(pattern)]
files = [path for top in tops for path in top.rglob("*") if path.is_file()]
# Bytecode holds the time of its source.
hashed = lambda p: "" if p.suffix == ".pyc" else hashlib.sha256(p.read_bytes()).hexdigest()
print(json.dumps({str(p): [hashed(p), p.stat().st_mode] for p in files}))
"""


def built_base(folder: Path, env: Mapping[str, str]) -> str:
    """Build the base of the matrix in a folder, and return its tag."""
    output = timed([*KMATRIX, "build", "--bases-only", "--json"], folder, env).text
    return str(re.findall(r'"(kmatrix-base:[\w-]+)"', output)[-1])


@dataclass
class Trial:
    """A repository made from a shipped pin's source, and a matrix with one cell of it."""

    scratch: Path
    library: str
    base: str
    release: str

    def __post_init__(self) -> None:
        self.env = environment(self.scratch, Store.default().root)
        source = self.scratch / "upstream"
        shutil.copytree(open_source(self.release, Store.default()).path, source)
        for made in (source / "PKG-INFO", *source.glob("*.egg-info")):
            if made.is_dir():
                shutil.rmtree(made)
            else:
                made.unlink()
        for part in source.glob("aiter_meta/*"):  # to where git has them
            part.rename(source / part.name)
        self.repo = Repo(source)
        shutil.copy(ROOT / "matrix.lock", self.scratch)
        self.salt = uuid.uuid4().hex
        self.pin(self.repo.commit({"salt": self.salt}, tag="v1.0.0"))
        cell = Matrix.read(self.scratch / "matrix.yaml").cells[0]
        self.by_hand = ByHand(cell, built_base(self.scratch, self.env), self.scratch)

    def pin(self, commit: str) -> None:
        """Write the matrix with this commit pinned. ccache reuses nothing from another salt."""
        self.commit = commit
        shipped = yaml.safe_load((ROOT / "matrix.yaml").read_text())
        pin = {"git": self.repo.path.as_uri(), "commit": commit}
        pins = {"bench": pin | {"env": {"CCACHE_NAMESPACE": self.salt}}}
        matrix = {"version": 1, "bases": {self.base: shipped["bases"][self.base]}}
        matrix |= {"libraries": {self.library: {"pins": pins}}}
        (self.scratch / "matrix.yaml").write_text(yaml.safe_dump(matrix))

    def ours(self) -> tuple[float, float]:
        """Build with kmatrix, and return the seconds until the image and until the verdict."""
        run = timed([*KMATRIX, "build", "--strict"], self.scratch, self.env)
        return next(at for at, line in run.lines if ": checking " in line), run.seconds

    def theirs(self) -> tuple[float, float]:
        """Build the baseline, and return the seconds until the image and until the verdict.

        It is handed the pin's files, where an engine's Dockerfile would have to clone them.
        """
        context = self.scratch / "context"
        shutil.rmtree(context, ignore_errors=True)
        shutil.copytree(
            self.repo.path, context / self.commit, ignore=shutil.ignore_patterns(".git")
        )
        image = self.by_hand.build(self.commit)
        return image, image + self.by_hand.check(self.commit)

    def files(self) -> set[str]:
        """Return the path, hash and mode of each of the library's files in our image."""
        cell = self.by_hand.cell
        patterns = [*cell.libraries[0].recipe.modules, f"*{self.library}-*.dist-info"]
        output = docker(
            "run", "--rm", "--network=none", cell.tag(), "python3", "-c", _FILES, *patterns
        )
        return {f"{name} {state}" for name, state in json.loads(output).items()}

    def rows(self, edited: str) -> Iterator[Row]:
        """Time a first build and a bump of one Python file, then compare it with a clean build."""
        yield sooner("first build and checks", self.theirs()[1], self.ours()[1], 1)
        self.pin(self.repo.commit({edited: "+\n\ndef added_by_a_bump(x):\n    return x"}))
        self.bump, ours = self.theirs(), self.ours()
        yield sooner("a Python bump's image", self.bump[0], ours[0], 4)
        yield sooner("a Python bump's verdict", self.bump[1], ours[1], 2)
        reused, self.salt = self.files(), uuid.uuid4().hex
        self.pin(self.commit)
        self.ours()
        differing = sorted({file.split()[0] for file in reused ^ self.files()})
        detail = f"of {len(reused)} {' '.join(differing[:5])}"
        yield Row("files unlike a clean build's", len(differing), detail, most=0)

    def cost_of_audits(self, edited: str) -> Row:
        """Time two more bumps: one as shipped, and one with a recipe that has no audits."""
        seconds = []
        own_recipe = self.scratch / "docker" / "libraries" / self.library
        for _ in range(2):
            self.pin(self.repo.commit({edited: "+\n\ndef added_by_a_bump(x):\n    return x"}))
            seconds.append(self.ours()[1])
            shutil.copytree(
                self.by_hand.cell.libraries[0].recipe.folder, own_recipe, dirs_exist_ok=True
            )
            (own_recipe / "checks" / "audit.py").unlink()
        shutil.rmtree(own_recipe)
        return slower("a bump's verdict with the audits", seconds[1], seconds[0], 1.6)

    def tidy(self) -> None:
        remove_images(f"kmatrix:{self.library}-bench-*")


def aiter(scratch: Path, rounds: int) -> Iterator[Row]:
    """Time AITER's builds, the cost of its audits, and a verdict on a broken API."""
    trial = Trial(scratch, "aiter", "rocm6.4-debian", "amd-aiter==0.1.7.post2.dev18")
    try:
        yield from trial.rows("aiter/ops/quant.py")
        yield from new_runner.rows(trial)
        yield trial.cost_of_audits("aiter/ops/quant.py")
        open_source(_ENGINE, Store.default())
        good = f"git+{trial.repo.path.as_uri()}@{trial.commit}"
        check = [*KMATRIX, "check", "--engine", _ENGINE, "--library"]
        timed([*check, good], scratch, trial.env, "uses of aiter")
        bad = good.replace(trial.commit, trial.repo.commit({"aiter/mla.py": None}))
        run = timed([*check, bad, "--since", good], scratch, trial.env, "aiter.mla")
        yield sooner("a verdict on a broken API", trial.bump[0], run.seconds, 30)
    finally:
        trial.tidy()


def deepgemm(scratch: Path, rounds: int) -> Iterator[Row]:
    """Time DeepGEMM's builds."""
    trial = Trial(scratch, "deepgemm", "cuda13.0-debian", "deepinfer-gemm==2.8.2")
    try:
        yield from trial.rows("deep_gemm/utils/math.py")
        yield from new_runner.rows(trial)
    finally:
        trial.tidy()
