"""Wheels that are used away from where they were made: the library's, and ours."""

import os
import subprocess
import sys

import pytest

from tests.support import docker
from tests.support.workspace import ROOT, Ran, failed


@pytest.mark.slow
def test_a_wheel_from_a_newer_gcc_fails_linkage_on_bookworm(real_workspace):
    workspace = real_workspace()
    base = {"platform": "rocm", "toolchain": True, "archs": "gfx942"}
    code = "echo '#include <iostream>\nvoid f() { std::cout << 1; }' |"
    code += " g++ -shared -fPIC -xc++ - -o tiny/f.so"
    trixie = base | {"image": "debian:trixie-slim", "apt": ["python3", "g++"]}
    workspace.matrix({"a": workspace.source("a", {"extra.sh": code})}, {"trial": trixie})
    wheel = workspace.build("--packages-only", "--wheel-dir=out").cell["wheel"]

    bookworm = base | {"image": "debian:bookworm-slim", "apt": ["python3"]}
    workspace.matrix({"b": {"wheel": wheel}}, {"trial": bookworm})
    cell = workspace.build("--packages-only").cell
    assert list(failed(cell)) == ["linkage"]
    assert "version `GLIBCXX_3.4.32' not found" in cell["reason"]
    assert docker.inspect("kmatrix:tiny-b-trial") is None


@pytest.mark.real
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_installed_outside_the_checkout_it_builds_the_starter(tmp_path, way):
    def run(*command):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(
            command, cwd=tmp_path, env=env, text=True, capture_output=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return Ran(0, done.stdout, done.stderr)

    what = f"git+{ROOT.as_uri()}"
    if way == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
        (what,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(sys.executable, "-m", "pip", "--python=venv/bin/python", "install", "--no-compile", what)
    run("venv/bin/kmatrix", "init")
    ran = run("venv/bin/kmatrix", "build", "--platform", "rocm", "--packages-only", "--json")
    assert ran.cells["aiter-0.1.7-rocm7.2-debian"]["status"] == "cpu-verified"
