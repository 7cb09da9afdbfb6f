"""Read what the caches' keys depend on. A fill records it, and `fit` compares it."""

import csv
import hashlib
import importlib.metadata
import json
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from probe import library
from probe.job import Job
from probe.warm import kinds

# Beside the engine and its libraries, these compile kernels or give headers to those that do.
_COMPILING = (
    "torch",
    "triton",
    "transformers",  # vLLM's key has the model's config as this release writes it
    "apache-tvm-ffi",
    "flashinfer-*",
    "*deep*gemm",
    "sglang-kernel",
    "nvidia-cutlass-dsl",
    "nvidia-cuda-cccl*",
    "humming-kernels",
    "tilelang",
)
# The variables that those packages compile by, with any engine.
KEYED_ON = (
    *("CUDA_HOME", "CC", "CXX", "NVCC_*_FLAGS", "TORCH_CUDA_ARCH_LIST", "TORCH_COMPILE_*"),
    *("DG_JIT_*", "FLASHINFER_*", "TRITON_*", "TORCHINDUCTOR_*", "CUTE_DSL_*"),
)
_SECRET = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD)($|_)")


def installation(job: Job) -> dict[str, Any]:
    """Return what is installed: `releases`, a hash of their `builds`, and where and when."""
    engine = job["engine"]
    own = [engine["name"], *(each[key] for each in job["libraries"] for key in ("name", "module"))]
    wanted = (*_COMPILING, *map(_canonical, own))
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    releases = {
        "Python": platform.python_version(),
        "nvcc": _release_of(f"{toolkit}/bin/nvcc"),
        # Modules are built with the headers of these two.
        "c++": _release_of("c++"),
        "libc": " ".join(platform.libc_ver()),
    }
    builds, written = {}, 0
    for each in importlib.metadata.distributions():
        name = _canonical(each.metadata["Name"] or "")
        if name not in releases and kinds.matches(name, wanted):
            code = _recorded_code(each)
            releases[name], builds[name] = each.version, _digest(code)
            written = max(written, _time_of_installation(each, code))
    place = next(iter(library.locations(engine["module"])), "")
    return {
        "releases": releases,
        "builds": builds,
        "engine_at": str(place),
        "installed": written,
        "has_file_program": shutil.which("file") is not None,
    }


def variables(env: Mapping[str, str], patterns: Iterable[str]) -> dict[str, str]:
    """Return the variables that match. A warm folder is published, so a secret gives its hash."""
    names = sorted(name for name in env if kinds.matches(name, patterns))
    return {name: _hashed(env[name]) if _SECRET.search(name) else env[name] for name in names}


def _hashed(secret: str) -> str:
    # A slow hash, since a short secret could be guessed from a quick one.
    digest = hashlib.pbkdf2_hmac("sha256", os.fsencode(secret), b"kmatrix", 200_000)
    return f"a secret with the hash {digest.hex()[:8]}"


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _recorded_code(distribution: importlib.metadata.Distribution) -> dict[str, str]:
    """Return the hash of each module of a distribution, by its path, as the installer noted it."""
    rows = csv.reader((distribution.read_text("RECORD") or "").splitlines())
    modules = (row for row in rows if row and row[0].endswith((".py", ".so")))
    # A script lies outside the packages, and its first line depends on the installer.
    return {row[0]: "".join(row[1:2]) for row in modules if not row[0].startswith("..")}


def _digest(code: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(code, sort_keys=True).encode()).hexdigest()[:12]


def _time_of_installation(
    distribution: importlib.metadata.Distribution, code: Iterable[str]
) -> int:
    """Return when one of a distribution's files was written, in the whole seconds of a layer."""
    path = Path(str(distribution.locate_file(next(iter(code), "no module"))))
    return int(path.stat().st_mtime) if path.exists() else 0


def _release_of(compiler: str) -> str:
    program = shutil.which(compiler)
    if not program:
        return "not installed"
    said = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    release = re.search(r"\d+\.\d+\.\d+", said.stdout)
    return release[0] if release else "unknown"
