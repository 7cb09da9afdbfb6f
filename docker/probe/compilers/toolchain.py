"""Find and hash the programs that a compiler runs, and the folders where it looks for headers."""

import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from probe.compilers.command import Command

# Variables that gcc, clang or nvcc and its profile read, and that can change what they make.
# With the last one a user keeps builds apart, here as in ccache.
_DECIDING = re.compile(
    r"(NVCC|NVVM|CICC|PTXAS|CUDAFE|OPENCC|GCC|CLANG|CCC)\w*|(\w+_)?INCLUDES|CPATH"
    r"|(C|CPLUS)_INCLUDE_PATH|COMPILER_PATH|SOURCE_DATE_EPOCH|CCACHE_NAMESPACE"
)
_DECIDING_FOR_HIP = re.compile(rf"{_DECIDING.pattern}|(HIP|HIPCC|HCC|ROCM)_\w+|DEVICE_LIB_PATH")
_NVCC_PROGRAMS = ("cicc", "cudafe++", "ptxas", "fatbinary")
_CLANG_INCLUDES = re.compile(r"-I|-idirafter|-iquote|-(\w+-)*isystem")
_lock = threading.Lock()  # so that compiles that start together do not all hash the same programs

Variables = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Toolchain:
    """A compiler with all that it runs."""

    digest: str
    search_path: tuple[str, ...]  # its own folders of headers
    files: tuple[str, ...]  # those that were hashed


def of(command: Command) -> Toolchain:
    """Return a command's toolchain. Raises OSError or CalledProcessError if it does not say."""
    started = command.started
    pattern = _DECIDING_FOR_HIP if started.is_hipcc else _DECIDING
    deciding = tuple(sorted(item for item in command.env.items() if pattern.fullmatch(item[0])))
    # These only lead to programs, whose contents count in their place.
    paths = tuple((name, command.env.get(name, "")) for name in ("PATH", "LD_LIBRARY_PATH"))
    with _lock:
        if started.is_nvcc:
            found = _nvcc(started.program, command.host, deciding, paths)
        elif started.is_hipcc:
            found = _hipcc(started.program, deciding, paths)
        else:
            found = _host_compiler(started.program, deciding, paths)
    for file in found.files:  # each is hashed once, but `reuse` must see that this case needs it
        os.close(os.open(file, os.O_RDONLY))
    return found


@functools.cache
def _hipcc(program: str, deciding: Variables, paths: Variables) -> Toolchain:
    env = dict(deciding + paths)
    # Every arch takes the same programs and folders, and every clang for AMD's GPUs has this one.
    command = [program, "-###", "--offload-arch=gfx900", "-x", "hip", "-c", os.devnull]
    steps = [shlex.split(line) for line in _output(command, env).splitlines() if line[:2] == ' "']
    if not steps:
        raise OSError("hipcc does not say what it runs")
    words = [word for step in steps for word in step]
    programs = [program, *(step[0] for step in steps)]
    # Unlike gcc's, these programs keep most of their code in shared libraries.
    libraries = re.findall(r"=> (/\S+)", _output(["ldd", *programs[1:]], env))
    bitcode = {file for word in words if word.endswith(".bc") for file in _beside(word)}
    files = sorted({os.path.realpath(file) for file in (*programs, *libraries, *bitcode)})
    search_path = [path for option, path in pairwise(words) if _CLANG_INCLUDES.fullmatch(option)]
    search_path = list(dict.fromkeys(search_path))
    # A file of settings may add options. Only the paths of temporary files differ between runs.
    options = [word for word in words if "/" not in word and not word.startswith("-cuid=")]
    digest = _digest([*map(_hash_file, files), options, search_path, deciding])
    return Toolchain(digest, tuple(search_path), tuple(files))


def _beside(file: str) -> list[str]:
    return [str(path) for path in Path(file).parent.glob("*.bc")]


def _existing(files: Sequence[str | Path | None]) -> tuple[str, ...]:
    return tuple(str(file) for file in files if _hash_file(file))


@functools.cache
def _nvcc(program: str, host: str, deciding: Variables, paths: Variables) -> Toolchain:
    env = dict(deciding + paths)
    choice = ["-ccbin", host] if host else []
    plan = _output([program, "--dryrun", *choice, "-cubin", "-x", "cu", "/dev/null"], env)
    settings = dict(re.findall(r"^#\$ (\w+)=(.*)$", plan, re.M))
    path = settings.get("PATH", env["PATH"])
    programs = f"{settings['CICC_PATH']}:{path}" if "CICC_PATH" in settings else path
    search_path = re.findall(r'"(?:-I)?(/[^"]*)"', " ".join(_values(settings, "INCLUDES")))
    files = [
        program,
        Path(program).with_name("nvcc.profile"),
        *(shutil.which(name, path=programs) for name in _NVCC_PROGRAMS),
        *(f for at in _values(settings, "NVVMIR_LIBRARY_DIR") for f in sorted(Path(at).glob("*"))),
        # The code that nvcc generates includes these, and its list of headers leaves them out.
        *(file for folder in search_path for file in sorted(Path(folder, "crt").glob("*"))),
    ]
    host = host or env.get("NVCC_CCBIN", "gcc")
    found = shutil.which(f"{host}/gcc" if Path(host).is_dir() else host, path=path)
    below = _host_compiler(found or host, deciding, paths)
    digest = _digest([*map(_hash_file, files), search_path, below.digest])
    return Toolchain(digest, (*search_path, *below.search_path), (*_existing(files), *below.files))


def _values(settings: dict[str, str], suffix: str) -> list[str]:
    return [value for name, value in settings.items() if name.endswith(suffix)]


@functools.cache
def _host_compiler(program: str, deciding: Variables, paths: Variables) -> Toolchain:
    env = dict(deciding + paths)
    names = [_output([program, f"-print-prog-name={p}"], env) for p in ("cc1", "cc1plus", "as")]
    files = [program, *(shutil.which(name.strip(), path=env["PATH"]) for name in names)]
    # An image may have a compiler for C and none for C++.
    language = "c++" if files[2] or not files[1] else "c"
    report = _output([program, "-v", "-E", "-x", language, "/dev/null"], env)
    search_path = re.findall(r"^ (/\S+)$", report, re.M)
    version = _output([program, "--version"], env)  # it starts with the name, as in gcc or g++
    digest = _digest([*map(_hash_file, files), version, search_path, deciding])
    return Toolchain(digest, tuple(search_path), _existing(files))


def _output(arguments: list[str], env: dict[str, str]) -> str:
    return subprocess.check_output(
        arguments, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, env=env, errors="replace"
    )


@functools.cache
def _hash_file(path: str | Path | None) -> str:
    """Return the hash of a file, or "" if there is none."""
    if not path or not Path(path).is_file():
        return ""
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
