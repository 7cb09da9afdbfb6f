"""The pins of real releases, as their files state them."""

import difflib
import json
import shutil

import pytest
import yaml

from kmatrix import pins
from kmatrix.cli import main
from kmatrix.store import Store

pytestmark = pytest.mark.real

AITER, GEMM = ("aiter", "ROCm/aiter"), ("deepgemm", "deepseek-ai/DeepGEMM")
VLLM_GEMM, SGL_GEMM = ("deepgemm", "vllm-project/DeepGEMM"), ("deepgemm", "sgl-project/DeepGEMM")
ROCM, SCRIPT = "docker/Dockerfile.rocm_base", "tools/install_deepgemm.sh"
CMAKE = "cmake/external_projects/deepgemm.cmake"
OF_0_16 = "477618cd51baffca09c4b0b87e97c03fe827ef03"
OF_0_31 = "e1f418c2a4f20818221f6b0e578b4c2f634d4c3f"
COPIES = ("docker/Dockerfile", "docker/versions.json", SCRIPT)

EXPECTED = {
    "vllm==0.9.0": {(*AITER, "c1debd8", ROCM)},
    "vllm==0.9.1": {(*AITER, "c1debd8", ROCM)},
    "vllm==0.10.1.1": {
        (*AITER, "916bf3c", ROCM),
        (*GEMM, "7b6b5563b9d4c1ae07ffbce7f78ad3ac9204827c", "docker/Dockerfile"),
    },
    "vllm==0.11.1": {
        (*AITER, "59bd8ff2", ROCM),
        (*GEMM, "594953acce41793ae00a1233eb516044d604bcb6", SCRIPT),
    },
    "vllm==0.16.0": {(*AITER, "6af8b687", ROCM), *((*GEMM, OF_0_16, file) for file in COPIES)},
    "vllm==0.31.0": {
        (*AITER, "v0.1.23", ROCM),
        (*AITER, "v0.1.23", "docker/Dockerfile.rock_base"),
        (*AITER, "main", f"{ROCM}_gfx1250"),
        (*VLLM_GEMM, OF_0_31, SCRIPT),
        (*VLLM_GEMM, OF_0_31, CMAKE),
    },
    "vllm==0.35.0": {
        (*AITER, "v0.1.30.post2", ROCM),
        (*AITER, "v0.1.30.post2", f"{ROCM}_gfx1250"),
        (*VLLM_GEMM, "44cba7d28066182852005c59052f035ebc18e211", CMAKE),
    },
    "sglang==0.5.12": {(*SGL_GEMM, "sgl-deep-gemm==0.1.0", "sglang-0.5.12.dist-info/METADATA")},
}


def scan(source, capsys, libraries=("aiter", "deepgemm")):
    status = main(["pins", "scan", str(source), "--json", *(f"--library={n}" for n in libraries)])
    return status, json.loads(capsys.readouterr().out)


def tree(release):
    return pins.open_engine(release, Store.default(), matrix=None, packages_only=True).path


@pytest.mark.parametrize("release", EXPECTED)
def test_every_pin_and_no_other(release, capsys):
    status, found = scan(release, capsys)
    assert (status, found["conflicts"]) == (0, [])
    rows = [(p["library"], p["repository"], p["ref"], p["file"]) for p in found["pins"]]
    assert sorted(rows) == sorted(EXPECTED[release])
    for pin in found["pins"]:
        assert pin["ref"] in (tree(release) / pin["file"]).read_text().split("\n")[pin["line"] - 1]


@pytest.mark.parametrize("file", COPIES)
def test_an_edited_copy_is_caught_and_mended_in_one_line(file, tmp_path, capsys):
    engine = tmp_path / "engine"
    for folder in ("docker", "tools", "cmake", "requirements", ".buildkite"):
        shutil.copytree(tree("vllm==0.16.0") / folder, engine / folder)
    original = (engine / file).read_text()
    (engine / file).write_text(edited := original.replace(OF_0_16, OF_0_31))
    status, found = scan(engine, capsys)
    (conflict,) = found["conflicts"]
    assert status == 1 and {pin["file"] for pin in conflict["pins"]} == set(COPIES)

    library = {"git": "https://github.com/deepseek-ai/DeepGEMM", "pins": {"p": {"commit": OF_0_16}}}
    base = {"platform": "cuda", "image": "a", "archs": ["sm_90a"]}
    content = {"version": 1, "bases": {"b": base}, "libraries": {"deepgemm": library}}
    (matrix := tmp_path / "matrix.yaml").write_text(yaml.safe_dump(content))
    assert main(["pins", "sync", str(engine), "-f", str(matrix), "--json"]) == 0
    assert [change["file"] for change in json.loads(capsys.readouterr().out)["changes"]] == [file]
    assert (engine / file).read_text() == original
    diff = difflib.unified_diff(edited.splitlines(), original.splitlines(), n=0)
    assert [line[0] for line in list(diff)[3:]] == ["-", "+"]
    assert scan(engine, capsys)[0] == 0


def test_a_release_in_which_two_copies_really_differ(capsys):
    status, found = scan("vllm==0.30.0", capsys)
    (conflict,) = found["conflicts"]
    assert status == 1
    assert [pin["ref"] for pin in conflict["pins"]] == ["v0.1.21.post1", "v0.1.21.post2"]


@pytest.mark.parametrize(
    ("release", "stale"),
    [
        # This image's FlashInfer had been left behind. Later releases move it with the others.
        ("vllm==0.10.1.1", {"flashinfer": "docker/Dockerfile.nightly_torch"}),
        ("vllm==0.16.0", {}),
    ],
)
def test_with_every_library_only_a_stale_copy_is_reported(release, stale, capsys):
    status, found = scan(release, capsys, libraries=())
    assert (status, found["unread"], found["warnings"]) == (1 if stale else 0, [], [])
    assert [conflict["library"] for conflict in found["conflicts"]] == list(stale)
    for conflict in found["conflicts"]:
        assert stale[conflict["library"]] in [pin["file"] for pin in conflict["pins"]]


def test_every_kernel_library_of_vllm_on_cuda(capsys):
    status, found = scan("vllm==0.35.0", capsys, libraries=())
    on_cuda = {(p["library"], p["ref"][:30]) for p in found["pins"] if p["platform"] == "cuda"}
    assert (status, found["unknown"]) == (0, {})
    assert on_cuda == {
        ("causal-conv1d", "da6dbaa9fd5a919967f14d3fd031da"),
        ("conch-triton-kernels", "conch-triton-kernels==1.3"),
        ("cutlass", "v4.7.1"),
        ("cutlass-dsl", "nvidia-cutlass-dsl==4.8.0"),
        ("deepep", "a56d6156febcd9976e55adc85b5155"),
        ("deepgemm", "44cba7d28066182852005c59052f03"),
        ("deepselect", "d96d33afe1fab0d6066da49cdc91e6"),
        ("flash-attention", "1b32c5caf71f5183248bdeda0855d4"),
        ("flashinfer", "flashinfer-python==0.7.6.post1"),
        ("flashkda", "a32181e2efebb75d500912a53a98b8"),
        ("flashmla", "b18ed7442d7da2fdc38eac11436e28"),
        ("fmha-sm100", "14437868b453b3efc858878e24754c"),
        ("helion", "helion==1.4.0"),
        ("humming-kernels", "humming-kernels==0.1.20"),
        ("mamba-ssm", "f1493ff6e9335160eb134eb67e59f8"),
        ("quack-kernels", "quack-kernels==0.6.5"),
        ("tilelang", "tilelang==0.1.12"),
        ("tml-fa4", "2133206ae50288d266dd2b82edfc7c"),
        ("tokenspeed-mla", "tokenspeed-mla==2.0.3"),
        ("triton", "triton==3.8.0"),
        ("triton-kernels", "v3.5.1"),
    }
