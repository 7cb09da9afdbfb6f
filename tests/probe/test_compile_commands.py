"""Which command lines the compile pool takes over, and how it reads and writes depfiles."""

import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probe.compilers import sources
from probe.compilers.command import Invocation, parse

# In the forms that each library writes.
DEEP_GEMM = (
    "nvcc /c/tmp/1/kernel.cu -cubin -o /c/tmp/1/kernel.cubin -std=c++20 --diag-suppress=39,161 "
    "--ptxas-options=--register-usage-level=10 -I/site/include --gpu-architecture=sm_90a "
    "--compiler-options=-fPIC,-O3,-fconcepts,-Wno-abi -O3 --expt-relaxed-constexpr"
)
NEWER_DEEP_GEMM = "nvcc /c/k.cu --cubin --output-file /c/k.cubin -O3 --include-path /site/include"
FLASHINFER = (
    "nvcc --generate-dependencies-with-compile -MF /c/a.o.d -DPy_LIMITED_API=0x03090000 "
    "-isystem /site/include --compiler-options=-fPIC -static-global-template-stub=false "
    "-gencode=arch=compute_90a,code=sm_90a --threads=1 -use_fast_math -Xfatbin -compress-all "
    "-c /site/a.cu -o /c/a.o"
)
TRITON = "gcc /t/a.c -O3 -shared -fPIC -o /t/a.so -l:libcuda.so.1 -L/t/gpu -I/site/include"


def parsed(line, folder=Path("/work"), **env):
    words = shlex.split(line)
    return parse(Invocation(words[0] == "nvcc", f"/bin/{words[0]}", folder, words, env))


@pytest.mark.parametrize("line", [DEEP_GEMM, NEWER_DEEP_GEMM, FLASHINFER, TRITON])
def test_the_libraries_commands_are_taken_over_with_no_path_left_in_the_flags(line):
    command = parsed(line)
    assert [folder for _, folder in command.includes] == ["/site/include"]
    assert not any("/" in flag for flag in command.flags)
    assert command.makes_cubin == ("cubin" in line)
    assert bool(command.link) == (line == TRITON)
    assert command.depfile == (Path("/c/a.o.d") if line == FLASHINFER else None)


@pytest.mark.parametrize(
    ("line", "depfile", "has_one_pass"),
    [(DEEP_GEMM, "/t/a.d", True), (DEEP_GEMM, "/t, $x/a.d", False), (FLASHINFER, "/t/a.d", False)],
)
def test_only_a_cubins_headers_are_listed_by_its_one_pass(line, depfile, has_one_pass):
    arguments = parsed(line).arguments(Path("/c/k.cu"), Path("/t/k"), Path(depfile))
    assert (f"-Xcompiler=-MD,-MT,output,-MF,{depfile}" in arguments) is has_one_pass
    assert (depfile in arguments) is not has_one_pass


def test_aiters_compiles_and_its_tries_of_a_flag_are_taken_over():
    flags = ("-mllvm", "--amdgpu-kernarg-preload-count=16", "--offload-arch=gfx942")
    command = parsed(f"hipcc {' '.join(flags)} -I/c/include -c pa.cpp -o pa.o")
    assert (command.flags, command.source) == ((*flags, "-c"), Path("/work/pa.cpp"))
    command = parsed("hipcc -nogpuinc -O3 -x hip -c /dev/null -o /dev/null")
    assert command.source == command.output == Path("/dev/null")


@pytest.mark.parametrize(
    "line",
    [
        "c++ a.o b.o -shared -lnvrtc -o a.so",
        "gcc a.c -o program",
        "gcc a.c lib/b.o -shared -o a.so",
        "gcc -c a.c b.c",
        "gcc -c a.c",
        "gcc -c a.c -o /dev/null",
        "hipcc -shared a.o -o lib.so",
        "hipcc -shared a.cpp -o lib.so",
        "hipcc -c a.cpp -o a.o --offload-arch=native",
        "hipcc -c a.cpp -o a.o --rocm-path=/opt/other",
        "hipcc -c a.cpp -o a.o --hip-device-lib=own.bc",
        "gcc -c a.c -o a.o -march=native",
        "gcc -c a.c -o a.o -MD",
        "gcc -c a.c -o a.o -MD -MF a.d -MT other",
        "gcc -c a.c -o a.o -include header.h",
        "gcc -c a.c -o a.o @flags",
        "gcc -c a.c -o a.o -fprofile-use=data",
        "gcc -c a.c -o a.o -save-temps",
        "gcc -E a.c -o a.i",
        "nvcc -shared a.cu -o a.so",
        "nvcc -c a.cu -o a.o --keep",
        "nvcc -c a.cu -o a.o --options-file flags",
        "nvcc -c a.cu -o a.o -Xcompiler=-O3,-I/hidden",
    ],
)
def test_links_and_commands_with_other_inputs_or_outputs_are_left_alone(line):
    assert parsed(line) is None


def test_flags_from_nvccs_variables_count_like_any_other():
    command = parsed(NEWER_DEEP_GEMM, NVCC_PREPEND_FLAGS="-ccbin g++-13 -Ia,b")
    assert (command.host, command.env) == ("g++-13", {})
    assert [folder for _, folder in command.includes] == ["/work/a", "/work/b", "/site/include"]
    assert parsed(NEWER_DEEP_GEMM, NVCC_APPEND_FLAGS="--keep") is None


@given(st.lists(st.text("ab #$:é-", min_size=1), unique=True))
def test_a_depfile_keeps_any_path(tmp_path_factory, names):
    depfile, paths = tmp_path_factory.getbasetemp() / "rule.d", [f"/x/{name}" for name in names]
    sources.write_depfile(depfile, Path("output"), paths)
    assert sources.read_depfile(depfile, Path("/work")) == paths
