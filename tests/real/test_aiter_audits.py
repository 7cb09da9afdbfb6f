"""AITER's checks of the whole library, on the real cell with faults put into it."""

import shutil

import pytest

from kmatrix.resources import DOCKER
from tests.support import docker
from tests.support.shipped import CELL, RELEASE, SHIPPED
from tests.support.workspace import checks, failed, write_files

KERNELS = "aiter/ops/triton/_triton_kernels"
FAULTS = f"""
cd /usr/local/lib/python3*/site-packages
rm -r aiter_meta/gradlib aiter_meta/csrc/include/ck_tile
rm aiter_meta/csrc/ck_gemm_a8w8_blockscale/gen_instances.py
rm aiter_meta/csrc/ck_gemm_a8w8/gemm_a8w8_tune.cu aiter/configs/a8w8_tuned_batched_gemm.csv
echo '<<<<<<< HEAD' >>aiter/configs/a8w8_tuned_gemm.csv
echo 'version https://example.com/lfs' >aiter/configs/tuned_fmoe.csv
truncate -s 40 aiter/ops/triton/configs/gemm/MI300X-GEMM-A16W16.json
sed -i 's/define PYBIND11_INTERNALS_VERSION [0-9]*/define PYBIND11_INTERNALS_VERSION 99/' \
    pybind11/include/pybind11/detail/*.h
sed -i 's/tl.math.exp2(/tl.math.exp9(/' {KERNELS}/unified_attention.py
sed -i 's/tl.zeros(/tl.zeros(hint=1, shape=/' {KERNELS}/gemm_a16w16_atomic.py
sed -i 's/tl.maximum(/tl.greatest(/' {KERNELS}/prefill_attention.py
sed -i 's/^\\( *\\)accumulator += tl.dot(a, b.*/&; tl.static_assert(False, "planted")/' \
    {KERNELS}/gemm_a8w8.py
chmod 755 aiter/jit
"""
# An engine in the image, which reaches one kernel that compiles and two that do not.
ENGINE = """
def linear(x, w, scale):
    from aiter.ops.triton.gemm_a8w8 import gemm_a8w8
    from aiter.ops.triton.prefill_attention import context_attention_fwd
    from aiter.ops.triton.quant import dynamic_mxfp4_quant

    return gemm_a8w8(x, w, scale, scale), dynamic_mxfp4_quant(x), context_attention_fwd
"""


def shares(cell, check):
    found = checks(cell)[check]["shares"]
    return {(each["name"], each["arch"]): (each["count"], each["of"]) for each in found}


def findings(cell, check):
    return {c["name"]: c for c in checks(cell)[check]["cases"] if c["status"] == "failed"}


@pytest.mark.real
def test_the_shipped_cell_says_how_much_of_the_library_was_covered(shipped):
    cell = shipped[1].cells[CELL]
    found = shares(cell, "compile")
    assert found["prebuilt modules", "gfx950"] == (1, 58)
    assert found["Triton kernels that find every name", "gfx950"] == (272, 272)
    loaded, tables = found["tuning tables that load", "gfx942"]
    assert loaded == tables > 100
    assert any("1 of 58 JIT modules are prebuilt" in n for n in checks(cell)["compile"]["notes"])


@pytest.fixture(scope="module")
def faulty(shipped, real_workspace, tidy_daemon):
    """Someone else's image with every fault at once. Its sample kernels are left out for speed."""
    workspace = real_workspace()
    recipe = shutil.copytree(
        DOCKER / "libraries/aiter", workspace.folder / "docker/libraries/aiter"
    )
    write_files(recipe, {"checks/compile.py": "", "checks/kernels_cpu.py": None})
    dockerfile = f"""
        FROM kmatrix:{CELL}
        LABEL kmatrix.fingerprint="" kmatrix.library=""
        COPY vllm /opt/engine/vllm
        ENV PYTHONPATH=/opt/engine
        COPY faults.sh /
        RUN sh -e /faults.sh
    """
    files = {"Dockerfile": dockerfile, "faults.sh": FAULTS, "vllm/__init__.py": ENGINE}
    write_files(context := workspace.folder / "context", files)
    image, legacy = "kmatrix-test:faulty-aiter", {"DOCKER_BUILDKIT": "0"}
    docker.docker("build", "--network=none", "--force-rm", f"--tag={image}", context, env=legacy)
    options = ["--library=aiter", "--toolchain", "--arch=gfx942", "--json"]
    ran = workspace.run("verify", "--image", image, *options)
    assert ran.status == 1
    return ran.cell


@pytest.mark.real
@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("jit_sources module_hipbsolgemm", "aiter_meta/gradlib/csrc/hipbsolgemm.cu"),
        ("jit_sources module_activation", "aiter_meta/csrc/include/ck_tile"),
        ("jit_sources module_gemm_a8w8_blockscale", "/gen_instances.py"),
        ("tuning_tables aiter/configs/a8w8_tuned_gemm.csv", "does not load"),
        ("tuning_tables aiter/configs/tuned_fmoe.csv", "its first line is no header"),
        ("tuning_tables AITER_CONFIG_A8W8_BATCHED_GEMM_FILE", "the image lacks"),
        ("tuning_tables aiter/ops/triton/configs/gemm/MI300X-GEMM-A16W16.json", "JSONDecodeError"),
        ("prebuilt pybind11", "module_aiter_enum.so holds pybind11 internals v12, but the JIT"),
        (".kernel_unified_attention_2d", "has no triton.language.math.exp9"),
        ("._gemm_a16_w16_atomic_kernel", "has no triton.language.zeros(hint=)"),
    ],
)
def test_each_fault_fails_compile_by_name(faulty, case, cause):
    (found,) = (each for name, each in findings(faulty, "compile").items() if name.endswith(case))
    assert found["required"] and cause in found["reason"]


@pytest.mark.real
def test_what_no_engine_is_known_to_need_is_only_reported(faulty):
    tolerated = [name for name, c in findings(faulty, "compile").items() if not c["required"]]
    assert "jit_sources module_gemm_a8w8_tune" in tolerated
    assert any(name.endswith("prefill_attention._fwd_kernel") for name in tolerated)
    assert any("triton.language.greatest" in note for note in checks(faulty)["compile"]["notes"])


@pytest.mark.real
def test_the_kernels_that_an_engine_reaches_are_compiled_and_counted(faulty):
    assert list(failed(faulty)) == ["compile", "contract"]
    reasons = sorted(case["reason"] for case in findings(faulty, "contract").values())
    assert len(reasons) == 2
    assert reasons[0].startswith("_gemm_a8w8_kernel does not compile: ") and "planted" in reasons[0]
    assert reasons[1].endswith("has no triton.language.greatest")
    assert list(shares(faulty, "contract").values()) == [(1, 3)]


@pytest.mark.real
def test_a_jit_folder_that_only_root_can_write_is_named(faulty):
    (note,) = (each for each in checks(faulty)["imports"]["notes"] if "cannot write" in each)
    assert note.startswith("a user who is not root") and note.endswith("/aiter/jit")


@pytest.mark.slow
def test_the_kernels_that_a_real_vllm_reaches_compile_for_both_archs(shipped, real_workspace):
    workspace = real_workspace()
    # This vLLM is a year newer than this AITER, so many names that it uses are missing.
    excuses = [{"check": "contract", "case": "aiter*", "reason": "it is too old"}]
    pins = {"served": {"pypi": RELEASE, "serves": "vllm-0.35", "excuses": excuses}}
    bases = {"trial": SHIPPED["bases"]["rocm7.2-debian"]}
    workspace.matrix(pins, bases, "aiter", engines=SHIPPED["engines"])
    cell = workspace.build("--packages-only").cell
    assert not [name for name in findings(cell, "contract") if name.startswith("triton_kernels")]
    print(found := shares(cell, "contract"))
    assert len(found) == 2 and all(count >= 10 for count, _ in found.values())
