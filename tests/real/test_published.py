"""The shipped Debian cells through a registry with TLS and a password, to an empty daemon."""

import json
import os
import shutil
from pathlib import Path

import pytest

from kmatrix.store import Store
from tests.support import conda, docker
from tests.support.daemons import current_docker
from tests.support.publishing import blob_bytes, every_tag_is_whole, opened, tool, writes
from tests.support.registries import secure_registry
from tests.support.workspace import Workspace

AITER = "aiter-0.1.7-rocm7.2-debian"
FIRST, NEXT = "deepgemm-2.8.2-cuda13.0-debian", "deepgemm-sgl0.1.0-cuda13.0-debian"
CELLS = (AITER, FIRST, NEXT)


@pytest.mark.slow
def test_the_real_cells_are_published_and_pulled(real_workspace, tmp_path, tmp_path_factory):
    built = real_workspace()
    assert built.build("--packages-only", "--locked", "--strict", *CELLS).status == 0
    with secure_registry(tmp_path / "registry") as registry:
        env, name = registry.login({"COSIGN_PASSWORD": ""}), f"{registry.address}/team/kernels"
        env["PATH"] = f"{os.environ['PATH']}{os.pathsep}{Path(conda.program('cosign')).parent}"
        tool("cosign", "generate-key-pair", env=env, cwd=tmp_path)
        # A store of its own, so that the shared one never names this registry.
        home = Workspace(tmp_path / "home", env | {"KMATRIX_REPOSITORY": name})
        for folder in ("records", "images", "labels", "roots", "wheels"):
            shutil.copytree(Store.default().path(folder), home.folder / "store" / folder)
        publish = ("publish", "--json", "-f", built.folder / "matrix.yaml", *CELLS)
        done = home.run(*publish, "--sign", tmp_path / "cosign.key")
        assert (done.status, [cell["pushed"] for cell in done.cells.values()]) == (0, [True] * 3)
        before = len(registry.requests())
        assert (home.run(*publish).status, writes(registry, before)) == (0, [])
        every_tag_is_whole(opened(name, env))

        for cell, said in done.cells.items():
            image = f"{name}:{cell}"
            seen = json.loads(tool("skopeo", "inspect", "--no-tags", f"docker://{image}", env=env))
            assert seen["Digest"] == said["digest"]
            assert "vnd.kmatrix.record.v1" in tool("oras", "discover", image, env=env)
            offline = ("--insecure-ignore-tlog=true", "--new-bundle-format=false")
            tool("cosign", "verify", "--key=cosign.pub", *offline, image, env=env, cwd=tmp_path)

        folder = tmp_path_factory.mktemp("d")
        with current_docker(folder, containerd=False) as empty:
            user, moved = registry.login(empty), {}
            for cell, module in zip(CELLS, ("aiter", "deep_gemm", "deep_gemm"), strict=True):
                before = len(registry.requests())
                docker.docker("pull", image := f"{name}:{cell}", env=user)
                moved[cell] = blob_bytes(registry, before)
                code = f"import {module}; print({module}.__name__)"
                said = docker.docker(
                    "run", "--rm", "--network=none", image, "python3", "-c", code, env=user
                )
                assert said.endswith(module)
        print(moved)
        assert moved[NEXT] < 0.05 * moved[FIRST]
    for large in (folder / "data-root", registry.folder):
        shutil.rmtree(large)
