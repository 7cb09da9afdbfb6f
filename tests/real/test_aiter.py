import shutil
import zipfile

import pytest

from tests.support import docker, servers
from tests.support.git import Repo
from tests.support.shipped import CELL, RELEASE, SHIPPED, patch
from tests.support.workspace import checks, failed


@pytest.mark.real
def test_the_shipped_cell_is_verified(shipped):
    workspace, ran = shipped
    assert (ran.status, ran.cells[CELL]["status"]) == (0, "cpu-verified")
    assert ran.cells["aiter-sglang-rocm7.2.4"]["status"] == "skipped"
    found = checks(ran.cells[CELL])
    for name, cases in (("compile", 2 * 7), ("kernels-cpu", 3)):
        assert [case["status"] for case in found[name]["cases"]] == ["passed"] * cases
    # With this pair, Triton's own interpreter cannot run a loop.
    packages = found["identity"]["packages"]
    assert (packages["triton"], packages["numpy"]) == ("3.6.0", "2.4.6")
    assert docker.shell(f"kmatrix:{CELL}", "hipconfig --version").startswith("7.2.")

    again, events = docker.events_during(lambda: workspace.build("--packages-only", CELL))
    assert (again.cell["rebuilt"], events) == (False, [])


@pytest.mark.real
def test_any_user_imports_it_without_compiling_or_a_stand_in(shipped):
    script = (
        "python -c 'import aiter; print(aiter.dtypes.fp8)'\n"
        "find / -xdev -user 4321 -name '*.so' -o -path '/kmatrix*' -type f 2>/dev/null || true"
    )
    said = docker.shell(f"kmatrix:{CELL}", script, "--user=4321")
    assert said == "torch.float8_e4m3fnuz"


@pytest.mark.real
def test_a_user_with_no_account_has_the_name_that_older_torch_asks_for(shipped):
    script = "python -c 'import getpass; print(getpass.getuser())'"
    assert docker.shell(f"kmatrix:{CELL}", script, "--user=4321") == "aiter"


@pytest.mark.real
def test_the_base_for_hip_6_4_fails_clearly_on_another_hip(shipped, real_workspace):
    workspace = real_workspace()
    guard = SHIPPED["bases"]["rocm6.4-debian"]["run"][-1]
    base = {"platform": "rocm", "image": f"kmatrix:{CELL}", "archs": "gfx942", "run": guard}
    workspace.matrix({"a": {"pypi": RELEASE}}, {"trial": base}, "aiter")
    cell = workspace.build("--packages-only").cell
    assert cell["status"] == "failed"
    assert "failed: error: this base is for HIP 6.4, and Debian now has 7.2." in cell["reason"]


@pytest.mark.slow
def test_the_cell_on_hip_6_4_is_verified(real_workspace):
    ran = real_workspace().build("--packages-only", "--locked", "aiter-0.1.7-rocm6.4-debian")
    assert ran.cell["status"] == "cpu-verified"


@pytest.fixture(scope="module")
def broken(real_workspace, rocm_base, sdist):
    workspace = real_workspace()
    softmax = "aiter/ops/triton/_triton_kernels/softmax.py"
    patches = {
        "removed": patch(sdist, "aiter/fused_moe.py"),
        "softmax": patch(sdist, softmax, "- m) / row_sum", "- m) / row_sum * 1.0001"),
    }
    for name, text in patches.items():
        (workspace.folder / name).write_text(text)
    pins = {name: {"pypi": RELEASE, "patches": name} for name in patches}
    pins["triton"] = {"pypi": RELEASE, "format": "wheel", "pip": "triton==3.8.0"}
    workspace.matrix(pins, {"trial": rocm_base}, "aiter")
    return workspace.build("--packages-only").cells


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "check", "cause"),
    [
        ("removed", "imports", "No module named 'aiter.fused_moe'"),
        ("softmax", "kernels-cpu", "softmax of 1x1 differs from torch"),
        ("triton", "identity", "triton went from 3.6.0 to 3.8.0"),
    ],
)
def test_a_broken_aiter_fails_at_the_right_check(broken, name, check, cause):
    cell = broken[f"aiter-{name}-trial"]
    assert list(failed(cell)) == [check]
    assert cause in failed(cell)[check]
    assert docker.inspect(f"kmatrix:{cell['id']}") is None


@pytest.mark.slow
def test_two_commits_replace_the_aiter_in_a_base_from_a_registry(
    shipped, real_workspace, sdist, git_host, tmp_path
):
    folder, url = git_host
    tree = shutil.copytree(sdist, folder / "aiter", ignore=shutil.ignore_patterns(".git"))
    for part in (tree / "aiter_meta").iterdir():
        part.rename(tree / part.name)
    for packaging in ("aiter_meta", "amd_aiter.egg-info"):
        shutil.rmtree(tree / packaging)
    kernels = Repo((tree / "3rdparty/composable_kernel").rename(folder / "composable_kernel"))
    repo = Repo(tree)
    repo.link("3rdparty/composable_kernel", "../composable_kernel", kernels.commit())
    first = repo.commit({"PKG-INFO": None, "aiter/_version.py": None}, tag="v0.1.9")
    second = repo.commit({"aiter/added.py": ""})

    workspace = real_workspace()
    with servers.registry(tmp_path) as registry:
        name = f"{registry}/holds-aiter:latest"
        docker.docker("tag", f"kmatrix:{CELL}", name)
        docker.docker("push", name)
        docker.docker("rmi", name)
        base = {"platform": "rocm", "image": name, "toolchain": True, "archs": ["gfx942", "gfx950"]}
        pins = {k: {"git": f"{url}/aiter", "commit": v} for k, v in (("a", first), ("b", second))}
        workspace.matrix(pins, {"trial": base}, "aiter")
        cells = workspace.build().cells

    assert [cell["status"] for cell in cells.values()] == ["cpu-verified"] * 2
    for pin, version in (("a", "0.1.9"), ("b", "0.1.10.dev1")):
        image = f"kmatrix:aiter-{pin}-trial"
        labels = docker.inspect(image)["Config"]["Labels"]
        assert (
            labels["org.opencontainers.image.base.digest"]
            == workspace.lock["images"]["trial"]["digest"]
        )
        assert docker.shell(image, "pip freeze | grep -i aiter") == f"amd-aiter=={version}"


@pytest.mark.slow
def test_the_wheel_is_the_one_that_plain_setup_py_makes(shipped, sdist):
    """build.sh hides torch from it."""
    script = (
        "cp -R /sdist /src && cd /src && mv aiter_meta/* . && BUILD_TARGET=rocm "
        "python -B setup.py --quiet bdist_wheel >/dev/null 2>&1 && "
        "python -m zipfile -e dist/*.whl out && cat out/*.dist-info/RECORD"
    )
    plain = docker.shell(f"kmatrix:{CELL}", script, f"--volume={sdist}:/sdist:ro")
    with zipfile.ZipFile(shipped[1].cells[CELL]["wheel"]) as wheel:
        ours = wheel.read(next(name for name in wheel.namelist() if name.endswith("info/RECORD")))
    assert sorted(plain.splitlines()) == sorted(ours.decode().splitlines())
