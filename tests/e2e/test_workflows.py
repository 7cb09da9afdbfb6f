"""The workflows' own commands, night after night. Each test goes on from the one before."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import yaml

from tests.ci.test_jobs import edit
from tests.support import daemons, docker, gpus, servers, stacks
from tests.support.git import Repo
from tests.support.github.hub import Hub
from tests.support.github.runner import REPOSITORY, Workflow, trial
from tests.support.registries import Registry, secure_registry
from tests.support.workspace import ROOT, Workspace, tiny_source

CELL, BRANCH = "tiny-p-b", "kmatrix/tiny/p"
BUILDING = ("plan", "bases", "publish-bases", "cells", "publish")
WARMING = ("plan-models", "models", "publish-models")
STACK = "tiny-stack-cuda"
TORCH = "__version__ = '2.0'; cuda = '13.0'"
WRONG = {"tiny/ops.py": "+\n\ndef scale(value, factor=2):\n    return 41"}


@dataclass
class World:
    hub: Hub
    project: Workspace  # the checkout that `hub` serves
    registry: Registry
    upstream: Repo
    url: str  # of the git server that has `upstream` and its neighbours
    first: dict
    second: dict

    def workflow(self, file, **more):
        """A cell is never built on its base's daemon, nor bumped or warmed on its own."""

        def daemon_of(job):
            if job == "gpus":
                return self.first | {"PATH": f"{self.hub.folder.parent}/gpu:{self.first['PATH']}"}
            return self.second if job == "cells" else self.first

        return Workflow(file, self.hub, self.registry, daemon_of, **more)

    def night(self, only=(), **more):
        night = self.workflow("nightly.yml", **more).run(only)
        assert "failure" not in night.results.values()
        for job in night.jobs:
            may_write = night.spec["jobs"][job.name]["permissions"].get("packages") == "write"
            assert may_write or not job.pushes, job.name
        return night

    @property
    def repository(self):
        return f"{self.registry.address}/{REPOSITORY.lower()}"


def push(image, registry, daemon, name):
    """Copy one of this machine's images to the registry by way of a daemon, and return its name."""
    saved = subprocess.check_output(["docker", "save", image])
    subprocess.run(["docker", "load"], input=saved, env=os.environ | daemon, check=True)
    docker.docker("tag", image, f"{registry.address}/{name}", env=daemon)
    docker.docker("push", f"{registry.address}/{name}", env=registry.login(daemon))
    return f"{registry.address}/{name}"


@pytest.fixture(scope="module")
def world(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    with contextlib.ExitStack() as stack:
        # Not under pytest's folder: a socket's path must be short.
        homes = [stack.enter_context(tempfile.TemporaryDirectory(prefix="kmx")) for _ in range(2)]
        second = stack.enter_context(daemons.current_docker(Path(homes[1])))
        with pytest.MonkeyPatch.context() as patched:  # a daemon that takes requests for a GPU
            gpus.program(folder / "hook", "nvidia-container-runtime-hook", "cat >/dev/null")
            patched.setenv("PATH", f"{folder / 'hook'}:{os.environ['PATH']}")
            first = stack.enter_context(daemons.current_docker(Path(homes[0]), containerd=False))
        gpus.program(folder / "gpu", "nvidia-smi", f"echo '0, {gpus.H100}'")
        registry = stack.enter_context(secure_registry(folder / "registry", tls=False))
        upstream = Repo(tiny_source(folder / "served" / "tiny"))
        url = stack.enter_context(servers.git_server(folder / "served"))

        root = push(base["image"], registry, first, "root:1")
        site = "$(python3 -c 'import site; print(site.getsitepackages()[0])')/torch"
        torch = f't={site}; mkdir -p $t; touch $t/__init__.py; echo "{TORCH}" > $t/version.py'

        hub = Hub(folder / "hub")
        project = Workspace(hub.repo.path, registry.login(first))
        project.env["KMATRIX_CACHE"] = str(folder / "store")
        recipe = hub.repo.path / "docker/libraries/tiny/recipe.yaml"
        recipe.write_text(gpus.RECIPE)
        recipe.with_name("checks").joinpath("compile.py").unlink()
        cuda = {"platform": "cuda", "image": root, "archs": ["sm_90a"]}
        pin = {"git": f"{url}/tiny", "commit": upstream.commit()}
        project.matrix({"p": pin}, {"b": cuda | {"run": [torch, "date +%N > /built"]}})
        assert project.run("lock").status == 0
        shutil.copytree(ROOT / ".github", hub.repo.path / ".github")
        hub.repo.commit()
        yield World(hub, project, registry, upstream, url, first, second)


@pytest.fixture(scope="module")
def first_night(world):
    return world.night(event={"repository": {"has_pages": True}})


def test_the_first_night_builds_the_base_once_and_publishes_the_cell(world, first_night):
    idle = {name for name, result in first_night.results.items() if result == "skipped"}
    assert idle == {"models", "publish-models", "plan-gpus", "gpus", "publish-gpus"}
    assert first_night.ran("publish-bases")[0].pushes and first_night.ran("publish")[0].pushes
    assert CELL in first_night.artifact("github-pages/index.html").read_text()
    assert "cpu-verified" in first_night.ran("grid")[0].summary
    assert trial(first_night, "tiny+p")["outcome"] == "current" and not world.hub.open()

    env = world.registry.login(world.first)
    script = "cat /built; python3 -c 'import tiny; print(tiny.scale(21))'"
    published = docker.docker(
        "run", "--rm", f"{world.repository}:{CELL}", "sh", "-c", script, env=env
    )
    listed = docker.docker("images", "--format={{.Repository}}:{{.Tag}}", env=env).split()
    (own,) = (tag for tag in listed if tag.startswith("kmatrix-base:base-"))
    assert published.split() == [docker.docker("run", "--rm", own, "cat", "/built", env=env), "42"]


def test_a_quiet_night_builds_nothing(world, first_night):
    before = [docker.docker("images", "-aq", env=env) for env in (world.first, world.second)]
    night = world.night()
    assert [job.name for job in night.jobs] == ["plan", "plan-models", "grid", "canary", "propose"]
    assert not any(job.pushes for job in night.jobs) and not world.hub.state["writes"]
    assert [
        docker.docker("images", "-aq", env=env) for env in (world.first, world.second)
    ] == before


def test_a_new_gpu_runner_tries_the_published_image_and_its_record_is_published(world, first_night):
    variables = {"KMATRIX_RUNNERS": "sm_90a=self-hosted,h100"}
    night = world.night(
        (*BUILDING, *WARMING, "plan-gpus", "gpus", "publish-gpus", "grid"), variables=variables
    )
    (job,) = night.ran("gpus")
    assert "kernels-gpu" in job.log and "building" not in job.log
    assert "1 gpu-verified" in night.ran("grid")[0].log


@pytest.fixture(scope="module")
def good(world, first_night):
    commit = world.upstream.commit({"tiny/more.py": ""})
    return commit, world.night((*BUILDING, "canary", "propose"))


def test_a_good_bump_is_a_pull_request_whose_own_run_builds_that_cell(world, first_night, good):
    commit, night = good
    (request,) = world.hub.open()
    assert (request["kind"], request["head"]) == ("pr", BRANCH)
    assert commit[:7] in request["title"] and CELL in request["body"]
    assert [cell["outcome"] for cell in trial(night, "tiny+p")["cells"]] == ["holds"]
    origin = world.hub.repo
    assert origin.git("diff", "--name-only", "main", BRANCH).split() == [
        "matrix.lock",
        "matrix.yaml",
    ]
    pin = yaml.safe_load(origin.git("show", f"{BRANCH}:matrix.yaml"))["libraries"]["tiny"]["pins"]
    assert pin["p"]["commit"] == commit

    event = {"pull_request": {"head": {"repo": {"full_name": "another/fork"}}}}
    variables = {"KMATRIX_RUNNERS": "amd64=ours"}
    checks = world.workflow("ci.yml", branch=BRANCH, event=event, variables=variables)
    assert checks.run(only=("plan", "cells")).results == {"plan": "success", "cells": "success"}
    (job,) = json.loads(checks.needs["plan"]["outputs"]["cells"])["include"]
    assert (job["cell"], job["runner"]) == (CELL, ["ubuntu-24.04"])
    assert "cpu-verified" in checks.ran("cells")[0].summary and not checks.ran("cells")[0].pushes
    # Its store was empty, so this came from the caches that the first night published.
    assert "looking into the base" in first_night.ran("cells")[0].log
    assert "looking into the base" not in checks.ran("cells")[0].log


def test_a_breaking_bump_is_an_issue_that_names_the_commit(world, good):
    main = world.hub.repo.git("rev-parse", "main")
    bad = world.upstream.commit(WRONG)
    world.upstream.commit({"tiny/later.py": ""})
    night = world.night((*BUILDING, "canary", "propose"))
    result = trial(night, "tiny+p")
    assert (result["outcome"], result["first_bad"], result["newest_good"]) == (
        "failed",
        bad,
        good[0],
    )
    (issue,) = world.hub.open()
    assert issue["kind"] == "issue" and bad[:7] in issue["body"] and "not 42" in issue["body"]
    assert world.hub.state["writes"] == ["pr create", "issue create", "pr close"]
    assert world.hub.repo.git("rev-parse", "main") == main


@pytest.fixture(scope="module")
def stack_night(world, quick_base):
    """The matrix becomes a stack with one model on two devices. Return its upstream and a night."""
    project = world.project
    root = {"image": push(quick_base["image"], world.registry, world.first, "root:2")}
    stacks.write_stack(project, root, models={"tiny": {"devices": ["H100", "H200"]}})
    # Without these cases `jit` does not run, and only `serve` can see a refused shape.
    (project.folder / "docker/libraries/tiny_cuda/checks/kernels_gpu.py").unlink()
    source = project.folder / "sources/tiny_cuda"
    upstream = Repo(source.rename(world.upstream.path.with_name("tiny_cuda")))
    pin = {"git": f"{world.url}/tiny_cuda", "commit": upstream.commit()}
    edit("libraries", "tiny_cuda", "pins", "a", value=pin)(project.folder)
    edit("exclude", value=[{"cell": "tiny_cuda-*", "reason": "unused"}])(project.folder)
    (project.folder / "matrix.lock").unlink()
    assert project.run("lock").status == 0
    world.hub.repo.commit()
    return upstream, world.night((*BUILDING, *WARMING, "plan-gpus", "gpus", "publish-gpus", "grid"))


def fetched_kernels(machine):
    """Return the kernels that are older than a machine's store, and so were compiled elsewhere."""
    began = (machine.folder / "store/.kmatrix/locks").stat().st_mtime
    entries = (machine.folder / "store/kernels").glob("*/*")
    return [entry for entry in entries if entry.stat().st_mtime < began]


@pytest.mark.slow
def test_a_stack_is_served_and_then_warmed_in_a_job_for_each_model_and_device(world, stack_night):
    _, night = stack_night
    (stack,) = night.ran("cells")
    assert "serving tiny" in stack.log and f"{STACK}-tiny" not in stack.log
    assert "pulling the published image" in night.ran("models")[0].log
    for job, device in zip(night.ran("models"), ("H100", "H200"), strict=True):
        assert f"{STACK}-tiny-{device}" in job.log and f"{STACK}: building" not in job.log
        assert fetched_kernels(job) and not fetched_kernels(stack)
    assert "3 cpu-verified" in night.ran("grid")[0].log

    user = Workspace(world.hub.folder.parent / "user", world.registry.login(world.second))
    host = ("--gpu=H200", "--toolchain", "--json")
    pulled = user.run("pull", world.repository, "--model=tiny", *host).json
    assert (pulled["chosen"]["id"], pulled["pulled"]) == (f"{STACK}-tiny-H200", True)

    stacks.add_recipes(user.folder)
    user.env["KMATRIX_REPOSITORY"] = world.repository
    model = ("--model=models/tiny", "--device=H100", "--output=kernels")
    assert user.run("warm", f"--image={world.repository}:{STACK}", *model).status == 0
    assert fetched_kernels(user)


@pytest.mark.slow
def test_the_next_night_builds_nothing_on_a_new_daemon(world, stack_night):
    with (
        tempfile.TemporaryDirectory(prefix="kmx") as home,
        daemons.current_docker(Path(home)) as new,
    ):
        night = replace(world, first=new, second=new).night()
        assert docker.docker("images", "-aq", env=new).split() == []
    assert [job.name for job in night.jobs] == ["plan", "plan-models", "grid", "canary", "propose"]
    assert not any(job.pushes for job in night.jobs)
    assert "3 cpu-verified" in night.ran("grid")[0].log


@pytest.mark.slow
def test_the_canary_says_which_commit_stops_which_model(world, stack_night):
    upstream, _ = stack_night
    bad = upstream.commit(stacks.REFUSES_A_SHAPE)
    upstream.commit({"tiny_cuda/later.py": ""})
    night = world.night((*BUILDING, "canary", "propose"))
    assert trial(night, "tiny_cuda+a")["first_bad"] == bad
    (issue,) = (each for each in world.hub.open() if "tiny_cuda" in each["title"])
    assert bad[:7] in issue["body"] and "serve fails: tiny on H100" in issue["body"]
