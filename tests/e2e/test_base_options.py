"""Another apt suite, pip's CUDA toolkit, and a pin that lies inside another distribution."""

import zipfile

import pytest

from kmatrix.host import apt
from tests.support import docker
from tests.support.workspace import write_files
from tests.tiny.source.make_wheel import write_wheel

CUDA_H = """
typedef int CUresult;
CUresult cuInit(unsigned flags);
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
CUresult cuLaunchKernel_ptsz(void);
#endif
"""
PROGRAM = "int cuInit(), cuLaunchKernel_ptsz(), nvrtc(); int main() { return cuInit() + nvrtc(); }"
MAKE_NVRTC = (
    "echo 'int nvrtc() { return 8; }' | "
    "cc -shared -fPIC -xc - -Wl,-soname,libnvrtc.so.13 -o $CUDA_HOME/lib64/libnvrtc.so.13"
)


def bases_only(workspace, base):
    write_files(workspace.folder, {"none/__init__.py": ""})
    library = "deepgemm" if base["platform"] == "cuda" else "tiny"
    workspace.matrix({"a": {"path": "none"}}, {"b": base}, library)
    (built,) = workspace.build("--bases-only").json["bases"]
    return built


def test_a_package_comes_from_another_suite_of_the_images_own_mirror(workspace, base):
    # As in a pulled image, whose sources name their key.
    source = f"Types: deb\\nURIs: {apt.debian_mirror()}\\nSuites: trixie\\nComponents: main\\n"
    source += "Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg\\n"
    lines = f"FROM {base['image']}\nRUN printf '{source}' >/etc/apt/sources.list.d/debian.sources"
    root = docker.derive("kmatrix-test:with-sources", lines)
    suites = {"image": root, "apt_suites": ["trixie", "bookworm"], "apt": ["hello/bookworm"]}
    (tag,) = bases_only(workspace, base | suites)["tags"]
    assert docker.shell(tag, "dpkg-query -W hello").split() == ["hello", "2.10-3"]
    assert docker.shell(tag, "grep -rl bookworm /etc/apt/sources* /var/lib/apt || true") == ""
    docker.docker("rmi", tag)


@pytest.fixture
def cuda(workspace, base, index):
    workspace.env["PIP_INDEX_URL"] = index.url
    return base | {"platform": "cuda", "archs": "sm_90a", "pip_toolkit": True}


def test_pips_toolkit_gets_the_layout_that_linkers_expect(workspace, cuda, index):
    files = {"bin/nvcc": "", "include/cuda.h": CUDA_H, "lib/libcudart_static.a": ""}
    index.add_wheel("toolkit", "13.0", {f"nvidia/cu13/{name}": t for name, t in files.items()})
    (tag,) = bases_only(workspace, cuda | {"pip": "toolkit", "run": MAKE_NVRTC})["tags"]
    script = (
        f"cd /tmp; echo '{PROGRAM}' >a.c; stubs=$CUDA_HOME/lib64/stubs\n"
        "cc a.c -L$CUDA_HOME/lib64 -L$stubs -lcuda -lnvrtc\n"
        "nm -D $stubs/libcuda.so | grep -c ' T cu'; ldd a.out | grep 'not found'\n"
        "LD_PRELOAD=$stubs/libcuda.so ./a.out || echo $? ${PATH%%:*}"
    )
    said = docker.shell(tag, script).split()
    assert " ".join(said) == "2 libcuda.so.1 => not found 42 /usr/local/cuda/bin"
    docker.docker("rmi", tag)


def test_a_base_with_no_nvcc_from_pip_says_what_to_add(workspace, cuda):
    built = bases_only(workspace, cuda)
    assert built["status"] == "failed"
    assert "pip has installed no nvcc; add cuda-toolkit[" in built["reason"]


def test_a_pin_is_taken_out_of_an_engines_wheel(workspace, base, index, first_build):
    with zipfile.ZipFile(first_build[1].cell["wheel"]) as wheel:
        files = {f"host/copies/{n}": wheel.read(n) for n in wheel.namelist() if "tiny/" in n}
    index.add(write_wheel(index.folder, "host", "2.0", files | {"host/__init__.py": b""}, ["huge"]))
    workspace.env["PIP_INDEX_URL"] = index.url
    workspace.matrix({"a": {"pypi": "host==2.0", "vendored": "host.copies.tiny"}}, {"b": base})
    cell = workspace.build().cell
    assert cell["status"] == "cpu-verified"
    assert docker.shell(cell["tags"][0], "python3 -m pip freeze") == "tiny==0+host.2.0"
    labels = docker.inspect(cell["tags"][0])["Config"]["Labels"]
    assert (labels["kmatrix.pin"], labels["kmatrix.vendored"]) == ("host==2.0", "host.copies.tiny")
