"""The baseline: a plain Dockerfile with the pin as an ARG, and our checks by `docker run`."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from bench.measure import timed
from kmatrix.daemon.command import docker_command
from kmatrix.matrix.cells import Cell
from kmatrix.records import JIT
from kmatrix.resources import DOCKER
from kmatrix.verify.requests import CheckRequest, plan_checks
from kmatrix.verify.target import CheckTarget


def docker(*arguments: str) -> str:
    """Run docker, and return its output."""
    return timed([docker_command(), *arguments], Path()).text


def remove_images(ours: str) -> None:
    """Remove the baseline's images, and those of kmatrix that match the pattern `ours`."""
    filters = [f"--filter=reference={pattern}" for pattern in (ours, "kmatrix-bench")]
    tags = docker("images", "--format={{.Repository}}:{{.Tag}}", *filters).split()
    if tags:
        docker("rmi", *tags)


@dataclass(frozen=True)
class ByHand:
    """Builds and checks a cell's pins as a team without kmatrix would, on the same base."""

    cell: Cell
    base: str
    folder: Path  # each pin's files are in context/PIN

    def tag(self, pin: str) -> str:
        return f"kmatrix-bench:{self.cell.libraries[0].recipe.name}-{pin}"

    def build(self, pin: str) -> float:
        """Build a pin's image, and return the seconds that it took."""
        file = (
            Path(__file__).with_name("by_hand") / f"{self.cell.libraries[0].recipe.name}.Dockerfile"
        )
        command = [docker_command(), "build", f"--file={file}", f"--tag={self.tag(pin)}"]
        command += [f"--build-arg=BASE={self.base}", f"--build-arg=PIN={pin}", "--network=none"]
        env = os.environ | {"DOCKER_BUILDKIT": "1"}
        return timed([*command, "context"], self.folder, env).seconds

    def check(self, pin: str) -> float:
        """Run the probe's checks, and return the seconds that they took.

        What kmatrix does on the host is left out, in the baseline's favour.
        """
        plan = plan_checks(CheckTarget.of(self.cell), [])
        asked = [q for q in plan.values() if isinstance(q, CheckRequest)]
        on_cpu = [q for q in asked if q.check.scope == "library" and not q.check.is_per_device]
        simulated = [run for q in asked if q.check.name == JIT for run in q.simulated_runs]
        return sum(self._run(pin, q) for q in on_cpu + simulated if q.check.name != "contract")

    def _run(self, pin: str, question: CheckRequest) -> float:
        """Run one check in a container, and return the seconds that it took."""
        mounted = self.folder / "mounted"
        if not mounted.exists():
            shutil.copytree(DOCKER / "probe", mounted / "probe")
            shutil.copytree(self.cell.libraries[0].recipe.folder, mounted / "recipe")
            shutil.copytree(DOCKER / "simulated_gpu", mounted / "simulated_gpu")
        job = question.jobs[0].job | {
            "jobs": os.cpu_count(),
            "workdir": "",
            "ours": False,
            "engines": [],
        }
        (mounted / "job.json").write_text(json.dumps(job))
        command = [docker_command(), "run", "--rm", "-i", "--network=none"]
        command += [f"--volume={mounted}:/kmatrix:ro", self.tag(pin)]
        command += ["python3", "-I", "-S", "-B", "/kmatrix/probe"]
        start, pipe = time.perf_counter(), subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as run:
            assert run.stdin and run.stdout
            result = next(line for line in run.stdout if line.startswith(b"KMATRIX-RESULT "))
            run.stdin.close()
        for case in json.loads(result.partition(b" ")[2])["cases"]:
            if case["status"] == "failed" and case.get("required", True):
                sys.exit(f"the baseline fails {question.check.name}: {case}")
        return time.perf_counter() - start
