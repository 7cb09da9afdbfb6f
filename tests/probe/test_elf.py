"""The probe's ELF reader, on shared objects that gcc builds around synthetic GPU code."""

import struct
import subprocess
import zlib

import pytest

from probe.elf import Elf, is_for, runs_on

BUNDLE = (
    b"__CLANG_OFFLOAD_BUNDLE__ hipv4-amdgcn-amd-amdhsa--gfx942\0hipv4-amdgcn-amd-amdhsa--gfx950\0"
)


def _compressed(bundle):
    """Return a bundle as clang's --offload-compress writes it: version 3, with zlib."""
    packed = zlib.compress(bundle)
    return struct.pack("<4sHHQQ8x", b"CCOB", 3, 0, 32 + len(packed), len(bundle)) + packed


def _fatbin(*entries):
    """Return an NVIDIA fatbin. Each entry is a kind (1 for PTX, 2 for a cubin) and an arch."""
    body = b"".join(struct.pack("<H2xIQ12xI32x8x", kind, 64, 8, arch) for kind, arch in entries)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


@pytest.mark.parametrize(
    ("section", "content", "expected"),
    [
        (".hip_fatbin", BUNDLE, {"gfx942", "gfx950"}),
        (".hip_fatbin", _compressed(BUNDLE * 9), {"gfx942", "gfx950"}),
        (
            ".nv_fatbin",
            _fatbin((2, 90), (1, 80)) + _fatbin((2, 100)),
            {"sm_90", "compute_80", "sm_100"},
        ),
        (".hip_fatbin", b"amdgpu9.42-amd-amdhsa-unknown-gfx942\xae", {"gfx942"}),
        (".other", BUNDLE, set()),
    ],
)
def test_gpu_code_in_a_shared_object(tmp_path, section, content, expected):
    numbers = ",".join(map(str, content))
    source = f'__attribute__((section("{section}"))) unsigned char a[] = {{{numbers}}};'
    source += "void missing(void); void f(void) { missing(); }"
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "a.so"]
    subprocess.run(command, input=source, text=True, check=True)
    file = Elf.open(tmp_path / "a.so")
    assert (file.device_code(), file.undefined()) == (expected, ["missing"])


@pytest.mark.parametrize(
    ("target", "arch", "exact", "runs"),
    [
        ("sm_90", "sm_90a", True, True),
        ("sm_80", "sm_86", False, True),
        ("sm_90", "sm_100f", False, False),
        ("compute_90", "sm_100f", False, True),
        ("gfx90a", "gfx90a", True, True),
        ("gfx942", "gfx950", False, False),
    ],
)
def test_which_code_suits_an_arch(target, arch, exact, runs):
    assert (is_for(target, arch), runs_on(target, arch)) == (exact, runs)
