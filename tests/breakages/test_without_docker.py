"""The reports that need no image: sources, pins, and what is installed in a Python."""

import json
import os
import shutil
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kmatrix.cli import main
from tests.breakages.cases import FORMS, INSTALLED, PINS, SOURCES
from tests.support import conda
from tests.support.git import Repo
from tests.support.workspace import ROOT, TINY, Workspace, failed


@pytest.fixture
def kmatrix(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("KMATRIX_CACHE", str(tmp_path / "store"))

    def run(folder, *arguments):
        monkeypatch.chdir(folder)
        return main(arguments), *capsys.readouterr()

    return run


@SOURCES.each
def test_sources(case, kmatrix, tmp_path):
    def result(form):
        case.write(tmp_path / form, form)
        case.write(tmp_path / form / "earlier", "earlier")
        sides = "--engine=engine", "--library=library"
        status, out, _ = kmatrix(tmp_path / form, "check", "--json", *sides, *case.options)
        failures = [each for each in json.loads(out)["findings"] if not each["guarded"]]
        reasons = "\n".join(each["message"] for each in failures)
        return status, {each["kind"]: reasons for each in failures}

    case.assert_told_apart(*map(result, FORMS))


@PINS.each
def test_pins(case, kmatrix, git_host):
    served, url = git_host

    def result(form):
        workspace = Workspace(served / form)
        case.write(workspace.folder, "earlier")
        upstream = Repo(workspace.folder / "upstream")
        upstream.commit(tag="v0.1.12")
        # An image that is named by digest is locked without asking a daemon or a registry.
        base = {"platform": "rocm", "image": f"base@sha256:{'0' * 64}", "archs": "gfx942"}
        workspace.matrix({"a": {"git": f"{url}/{form}/upstream", "ref": "v0.1.12"}}, {"b": base})
        assert kmatrix(workspace.folder, "lock")[0] == 0
        case.write(workspace.folder, form)
        if upstream.git("status", "--porcelain"):
            upstream.commit(tag="v0.1.12")
        status, out, err = kmatrix(workspace.folder, *case.check.split(), *case.options)
        return status, {case.check: out + err} if status else {}

    case.assert_told_apart(*map(result, FORMS))


@pytest.fixture(scope="session")
def toolkit(tmp_path_factory):
    others = ("cuda-nvcc-dev_linux-64", "cuda-cudart-dev_linux-64", "cuda-cuobjdump")
    nvcc = conda.program("nvcc", "cuda-nvcc-tools=12.8", *others, on_path=False)
    command = [nvcc, "-cubin", "-arch=sm_90a", "-x=cu", os.devnull]
    trial = subprocess.run(command, cwd=tmp_path_factory.mktemp("nvcc"), check=False)
    if trial.returncode:
        pytest.skip("nvcc 12.8 does not work with this host's g++")
    return str(Path(nvcc).parents[1])


@INSTALLED.each
@pytest.mark.network  # the toolkit comes from conda-forge
def test_installed(case, request, tmp_path):
    tools = {
        "TOOLKIT": request.getfixturevalue("toolkit") if case.library == "deepgemm" else "",
        "INCLUDE": sysconfig.get_path("include"),
        "SUFFIX": sysconfig.get_config_var("EXT_SUFFIX"),
    }

    def result(form):
        folder = tmp_path / form
        workspace = Workspace(folder, {"PYTHONPATH": f"{ROOT / 'tools'}:site"})
        shutil.copytree(TINY / "source", folder / "site")
        settings = case.write(folder, form, INSTALLED.given[case.library])
        workspace.env |= {k: v.format(folder=folder) for k, v in settings.get("env", {}).items()}
        subprocess.run(["sh", "-e", "make.sh"], cwd=folder, env=os.environ | tools, check=True)
        ran = workspace.run("verify", "--here", "--json", "--library", case.library, *case.options)
        assert ran.status < 2, ran.err
        return ran.status, failed(ran.cell)

    with ThreadPoolExecutor() as pool:
        case.assert_told_apart(*pool.map(result, FORMS))
