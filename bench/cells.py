"""Time a real cell's first build and its bumps, beside a plain Dockerfile on the same base."""

import json
import re
import shutil
import sys
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from bench import new_runner
from bench.baseline import ByHand, docker, remove_images
from bench.measure import KMATRIX, ROOT, Row, Run, environment, slower, sooner, timed
from bench.results import results_of, unlike
from kmatrix.matrix.cells import Matrix
from kmatrix.store import Store
from tests.support.git import Repo
from tests.support.sources import open_source

_ENGINE = "vllm==0.33.0"
_EDIT = "+\n\ndef added_by_a_bump(x):\n    return x"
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
        """Write the matrix with this commit pinned. No cache reuses anything from another salt."""
        self.commit = commit
        shipped = yaml.safe_load((ROOT / "matrix.yaml").read_text())
        pin = {"git": self.repo.path.as_uri(), "commit": commit}
        pins = {"bench": pin | {"env": {"CCACHE_NAMESPACE": self.salt}}}
        matrix = {"version": 1, "bases": {self.base: shipped["bases"][self.base]}}
        matrix |= {"libraries": {self.library: {"pins": pins}}}
        (self.scratch / "matrix.yaml").write_text(yaml.safe_dump(matrix))

    def ours(self) -> Run:
        """Build and verify the cell with kmatrix."""
        return timed([*KMATRIX, "build", "--strict", "--json"], self.scratch, self.env)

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
        """Time a first build and a bump of one Python file, then compare it with a clean build.

        The baseline reuses nothing of one pin for the next, so its one build stands for both.
        """
        first = self.ours()
        self.pin(self.repo.commit({edited: _EDIT}))
        self.bump, ours = self.theirs(), self.ours()
        self.our_bump = ours.seconds
        image = next(at for at, line in ours.lines if ": checking " in line)
        yield sooner("first build and checks", self.bump[1], first.seconds, 1)
        yield sooner("a Python bump's image", self.bump[0], image, 4)
        yield sooner("a Python bump's verdict", self.bump[1], ours.seconds, 5)
        files, self.salt = self.files(), uuid.uuid4().hex
        self.pin(self.commit)
        clean = self.ours()
        if "reused " in first.text + clean.text:
            sys.exit("a build that should be clean has reused a case or a compile")
        yield unlike("files", self.files(), files)
        yield unlike("results", results_of(clean), results_of(ours))

    def cost_of_audits(self, edited: str) -> Row:
        """Time one more bump, with a recipe that has no audits."""
        own_recipe = self.scratch / "docker" / "libraries" / self.library
        shutil.copytree(self.by_hand.cell.libraries[0].recipe.folder, own_recipe)
        (own_recipe / "checks" / "audit.py").unlink()
        self.pin(self.repo.commit({edited: _EDIT}))
        without = self.ours().seconds
        shutil.rmtree(own_recipe)
        return slower("a bump's verdict with the audits", without, self.our_bump, 1.6)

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
