"""Which library and which platform a pin belongs to, and so which pins are compared."""

import pytest

from kmatrix.errors import InputError
from tests.pins.test_pins_scan import OTHER, SHA, cloning, scan
from tests.support.pinned import BASE, here
from tests.support.workspace import write_files

HUB = "https://github.com"
DEEP_EP = f"git clone -b v1 {HUB}/deepseek-ai/DeepEP"
FORK = f"git clone -b v2 {HUB}/someone/DeepEP"


@pytest.mark.parametrize(
    ("requirement", "library"),
    [
        ("flashinfer_python[cu13]==1", "flashinfer"),
        (f"git+{HUB}/ROCm/DeepEP@v1", "deepep"),
        (f"git+{HUB}/vllm-project/FlashMLA@v1", "flashmla"),
        ("flash-attn==2", "flash-attention"),
        ("flash-attn-4==4", "flash-attention-4"),
        (f"git+{HUB}/Dao-AILab/flash-attention@v1#subdirectory=hopper", "flash-attention-3"),
        (f"git+{HUB}/sgl-project/sgl-attn@v1", "flash-attention-3"),
        ("sgl-kernel==1", "sglang-kernel"),
        (f"git+{HUB}/openai/triton@v1#subdirectory=python", "triton"),
        (f"git+{HUB}/openai/triton@v1#subdirectory=python/triton_kernels", "triton-kernels"),
        ("humming-kernels[cu13]==1", "humming-kernels"),
        (f"git+{HUB}/Dao-AILab/quack@v1", "quack-kernels"),
        ("nvidia-cutlass-dsl==4", "cutlass-dsl"),
        (f"git+{HUB}/NVIDIA/cutlass@v4", "cutlass"),
        ("tritonclient==2", None),
        (f"git+{HUB}/sgl-project/sglang@v1", None),
    ],
)
def test_a_library_is_known_with_no_recipe(requirement, library):
    found = scan({"requirements.txt": requirement}).pins
    assert [pin.library for pin in found] == ([library] if library else [])


def test_equal_copies_share_a_row_and_unknown_kernels_are_named(workspace):
    files = {"e/a.sh": DEEP_EP, "e/b.sh": DEEP_EP, "e/requirements.txt": "tilelang==1\nmy-gemm==2"}
    write_files(workspace.folder, files | {"e/e-1.dist-info/WHEEL": ""})
    ran = here(workspace, "pins", "scan", "e")
    assert ran.status == 0 and "a.sh:1 and 1 more" in ran.out
    assert "my-gemm (requirements.txt:2)" in ran.err and "a wheel has no Dockerfiles" in ran.err
    ran = here(workspace, "pins", "scan", "e", "--library", "deepep", "--library", "tilelang")
    assert "b.sh:1" in ran.out and "my-gemm" not in ran.err
    write_files(workspace.folder, {"e/c.sh": FORK})
    assert "b.sh:1" in here(workspace, "pins", "scan", "e").out


def test_a_picture_of_a_dockerfile_is_no_build_file():
    assert scan({"docs/dockerfile-stages.png": "\0 mSa \0"}).unread == ()


def test_tritons_kernels_are_pinned_apart_from_its_compiler():
    lists = f"""\
        set(GIT "{HUB}/triton-lang/triton.git")
        set(TRITON_KERNELS_TAG v3.5.1)
        string(REGEX REPLACE "\\\\.git$" "" HOME "${{GIT}}")
        FetchContent_Declare(a URL ${{HOME}}/tar.gz/${{TRITON_KERNELS_TAG}})
    """
    found = scan({"a.cmake": lists, "requirements.txt": "triton==3.8.0"})
    assert [(pin.library, pin.label) for pin in found.pins] == [
        ("triton", "triton==3.8.0"),
        ("triton-kernels", "triton-lang/triton@v3.5.1"),
    ]
    assert not found.conflicts


@pytest.mark.parametrize(("version", "conflicts"), [("1.0", 0), ("1.1", 1)])
def test_flashinfers_cubins_must_have_its_version(version, conflicts):
    files = {"requirements.txt": f"flashinfer-jit-cache=={version}\nflashinfer-python==1.0"}
    assert len(scan(files).conflicts) == conflicts
    if not conflicts:
        assert scan(files).choose("flashinfer").ref == "flashinfer-python==1.0"


@pytest.mark.parametrize(
    ("name", "text", "platform"),
    [
        ("docker/rocm7.2/get.sh", FORK, "rocm"),
        ("b.sh", FORK.replace("someone", "ROCm"), "rocm"),
        ("b.sh", f"XPU_REF=v2; {FORK.replace('v2', '$XPU_REF')}", "xpu"),
        ("b.sh", f'if [ "$DEVICE" = rocm ]; then {FORK}; fi', "rocm"),
        ("Dockerfile", f"FROM rocm/pytorch\nRUN {FORK}", "rocm"),
        ("requirements.txt", "deep-ep==2+rocm7", "rocm"),
        ("b.sh", f'if [ "$DEVICE" != rocm ]; then {FORK}; fi', "cuda"),
        ("docker/amd64/get.sh", FORK, "cuda"),
        ("cpu/get.sh", FORK, "cuda"),  # DeepEP has no build for it
    ],
)
def test_only_the_pins_of_one_platform_are_compared(name, text, platform):
    found = scan({"a.sh": DEEP_EP, name: text})
    assert {pin.file: pin.platform for pin in found.pins} == {"a.sh": "cuda", name: platform}
    assert bool(found.conflicts) == (platform == "cuda")
    if platform == "rocm":
        assert found.choose("deepep", ["gfx942"]).file == name
        assert found.choose("deepep", ["sm_90a"]).file == "a.sh"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_copy_is_ignored_only_with_a_reason(newline):
    def with_comment(comment):
        other = cloning(OTHER).replace("ARG", f"{comment}\nARG").replace("\n", newline)
        return scan({"Dockerfile": cloning(SHA), "b.Dockerfile": other})

    found = with_comment("# kmatrix: ignore déjà vu")
    assert ([pin.ignored for pin in found.pins], found.conflicts) == (["", "déjà vu"], ())
    assert found.choose("aiter").ref == SHA
    assert with_comment("RUN true # kmatrix: ignore that line's pin").conflicts
    with pytest.raises(InputError, match=r"b\.Dockerfile:3: a pin is ignored with no reason"):
        with_comment("# kmatrix: ignore")


@pytest.mark.parametrize(("tag", "status"), [("v1.0", 0), ("v1.1", 1)])
def test_the_tag_of_a_matrixs_own_library_is_compared_with_its_release(workspace, tag, status):
    url = "https://example.invalid/org/tiny"
    workspace.matrix({"a": {"pypi": "tiny-python==1"}, "b": {"git": url, "ref": "v1"}}, {"b": BASE})
    files = {"e/a.sh": f"git clone -b {tag} {url}", "e/requirements.txt": "tiny-python==1.0"}
    write_files(workspace.folder, files)
    assert here(workspace, "pins", "scan", "e").status == status
