"""Compile the simulated GPU with the image's own C compiler, or take it from the host's store."""

import hashlib
import os
import shutil
import subprocess
import threading
import unittest
from collections.abc import Sequence
from pathlib import Path

from probe.causes import error_lines
from probe.compilers import host_store
from probe.job import ROOT
from probe.simulation import unmodelled

SOURCE = ROOT / "simulated_gpu"
PRELOADED = "libkmatrix_gpu.so"

# preloaded/lookup.c depends on a tail call.
_FLAGS = ("-std=c11", "-D_GNU_SOURCE", "-O1", "-foptimize-sibling-calls", "-fPIC", "-pthread")
_BINARIES = (PRELOADED, "libcuda.so.1", "libnvidia-ml.so.1", "bin/nvidia-smi")
_lock = threading.Lock()


def build(folder: Path, extra_flags: Sequence[str] = ()) -> Path:
    """Compile the libraries into a folder below `folder`, unless they are there, and return it.

    Raises:
        unittest.SkipTest: If there is no C compiler, or it fails.
    """
    built = folder.resolve() / "simulated-gpu"
    with _lock:
        if not (built / "complete").exists():
            (built / "bin").mkdir(parents=True, exist_ok=True)
            _fetch_or_compile(built, extra_flags)
            for name in ("libcuda.so", "libnvidia-ml.so"):
                (built / name).unlink(missing_ok=True)
                (built / name).symlink_to(f"{name}.1")
            (built / "complete").touch()
            # Cases run as another user.
            folder.chmod(folder.stat().st_mode | 0o055)
            for path in (built, *built.rglob("*")):
                path.chmod(0o755)
    return built


def _fetch_or_compile(built: Path, extra_flags: Sequence[str]) -> None:
    compiler = shutil.which("cc")
    if not compiler:
        raise unittest.SkipTest("the simulated GPU needs a C compiler, and there is no `cc`")
    image_calls = unmodelled.from_image()
    if host_store.VARIABLE not in os.environ:
        _compile_all(compiler, built, extra_flags, image_calls)
        return
    key = _key(compiler, extra_flags, image_calls)
    stored = host_store.get(key)
    if stored.keys() == set(_BINARIES):
        for name, content in stored.items():
            (built / name).write_bytes(content)
    else:
        _compile_all(compiler, built, extra_flags, image_calls)
        host_store.put(key, {name: (built / name).read_bytes() for name in _BINARIES})


def _key(compiler: str, extra_flags: Sequence[str], image_calls: str) -> str:
    """Hash our source, the image's calls, and the macros that describe its compiler and libc."""
    command = [compiler, *_FLAGS, *extra_flags, "-dM", "-E", str(SOURCE / "core" / "log.c")]
    macros = subprocess.run(command, capture_output=True, check=False).stdout
    files = sorted([*Path(__file__).parent.glob("*.py"), *SOURCE.glob("*/*")])
    parts = [macros, image_calls.encode(), *(path.read_bytes() for path in files)]
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def _compile_all(compiler: str, built: Path, extra_flags: Sequence[str], image_calls: str) -> None:
    def link(output: Path, parts: Sequence[str], *options: str) -> None:
        sources = [str(path) for part in parts for path in sorted((SOURCE / part).glob("*.c"))]
        _run([compiler, *_FLAGS, *extra_flags, "-o", str(output), *sources, *options, "-ldl"])

    def link_library(name: str, parts: Sequence[str], other_calls: str, *options: str) -> None:
        stubs = built / f"{name}.c"
        stubs.write_text(other_calls)
        shared = ("-shared", f"-Wl,-soname,{name},-Bsymbolic")  # our calls stay among ourselves
        link(built / name, parts, *shared, f"-I{SOURCE}", str(stubs), *options)
        stubs.unlink()

    link_library(PRELOADED, ["core", "code", "preloaded"], image_calls)
    core = (str(built / PRELOADED), "-Wl,-rpath,$ORIGIN")
    # The driver's two libraries are found by name, as on a host with a GPU. A library that calls
    # the driver without linking it then fails here too.
    for name, part, macro in (
        ("libcuda.so", "driver", "DRIVER_CALL"),
        ("libnvidia-ml.so", "nvml", "NVML_CALL"),
    ):
        calls = unmodelled.from_list(SOURCE / part / "calls.txt", macro)
        link_library(f"{name}.1", [part], calls, *core)
    link(built / "bin" / "nvidia-smi", ["smi"], str(built / "libnvidia-ml.so.1"), *core)


def _run(command: Sequence[str]) -> None:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        cause = error_lines(result.stderr) or result.stderr.strip()[-300:]
        raise unittest.SkipTest(f"`cc` cannot build the simulated GPU: {cause}")
