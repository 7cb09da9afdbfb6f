"""linkage: every shared object loads, and prebuilt GPU code covers the base's archs."""

import contextlib
import ctypes
import importlib
import importlib.machinery
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from probe import elf, library
from probe.child import Context
from probe.forks import fork_each
from probe.inventory import torch_build
from probe.job import Case
from probe.runner import Runner

# The GPU runtimes, whose names end in the toolkit's major version.
_RUNTIMES = {"cuda": ("CUDA", "libcudart"), "rocm": ("HIP", "libamdhip64")}


def check(runner: Runner) -> list[Case]:
    listing = runner.run("shared objects", "probe.checks.linkage:find", prepare=False)
    if not (paths := listing.get("value")):
        runner.notes.update(["the library has no shared object"] * (paths == []))
        return [listing]
    limit = runner.job["timeout"] * (len(paths) + 1)
    loading = runner.run("shared objects", "probe.checks.linkage:load_all", paths, timeout=limit)
    if loading["status"] != "passed":
        return [loading]
    cases = []
    for path, result in loading["value"].items():
        name = re.sub(r".*/(site|dist)-packages/", "", path)
        cases.append({"name": name, **result})
        cases += _coverage(name, result.get("value") or [], runner.job["archs"])
    return cases


def _coverage(name: str, targets: list[str], archs: list[str]) -> Iterator[Case]:
    for arch in archs:
        if targets and not any(elf.runs_on(target, arch) for target in targets):
            reason = f"its GPU code is for {', '.join(targets)} only"
            yield {"name": name, "status": "failed", "reason": reason, "arch": arch}


def find(context: Context) -> list[str]:
    return [str(path) for path in library.shared_objects(context.job["owns"])]


def _preload(context: Context) -> None:
    for module in context.job["preload"]:  # they bring libraries that no search path holds
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(module)


def load_all(context: Context, paths: list[str]) -> dict[str, Any]:
    _preload(context)
    siblings, torch = {Path(path).name: Path(path) for path in paths}, torch_build() or {}
    return fork_each(
        context, lambda path: load(Path(path), siblings, torch), paths, context.job["timeout"]
    )


def check_symbols(context: Context, path: Path) -> None:
    """Of a module that a JIT has built: a linker lets a shared object lack what it calls."""
    if (file := elf.Elf.open(path)).machine in elf.MACHINES:
        _preload(context)
        if "undefined symbol" in (problem := _bind(path, file)):
            raise AssertionError(f"it compiles, and does not load: {_plain(problem, path)}")


def load(path: Path, siblings: dict[str, Path], torch: dict[str, Any]) -> list[str]:
    """Load one object with every symbol bound, and return the GPU targets that it holds."""
    file = elf.Elf.open(path)
    if file.machine not in elf.MACHINES and (targets := file.device_code()):
        return sorted(targets)
    if (cpu := elf.MACHINES.get(file.machine, "another CPU")) != platform.machine():
        raise AssertionError(f"built for {cpu}, but this image is {platform.machine()}")
    abi = re.search(r"\.cpython-.*", path.name)
    if abi and (ours := importlib.machinery.EXTENSION_SUFFIXES[0]) != abi[0]:
        if not path.with_name(path.name.removesuffix(abi[0]) + ours).exists():
            raise AssertionError(f"built for another Python ({abi[0]}); this one loads {ours}")
        return []  # a wheel for several Pythons; its twin is the one that counts
    for name in file.needed():
        if name in siblings:  # the library loads these itself, in order
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(siblings[name]))
    if problem := "; ".join(filter(None, [_bind(path, file), _other_runtime(file, torch)])):
        raise AssertionError(_plain(problem, path))
    return sorted(file.device_code())


def _other_runtime(file: elf.Elf, torch: dict[str, Any]) -> str:
    """Where both are installed it loads, and then hands torch's streams to a second runtime."""
    for key, (toolkit, library_name) in _RUNTIMES.items():
        for name in file.needed() if torch.get(key) else ():
            match = re.fullmatch(rf"{library_name}\.so\.(\d+)[.\d]*", name)
            if match and match[1] != torch[key].partition(".")[0]:
                return f"it needs {name}, but torch is built for {toolkit} {torch[key]}"
    return ""


def _bind(path: Path, file: elf.Elf) -> str:
    """Why the object does not load; empty if it does."""
    libc = ctypes.CDLL(None)  # ctypes.CDLL itself never binds lazily
    libc.dlopen.restype = libc.dlsym.restype = ctypes.c_void_p
    libc.dlerror.restype = ctypes.c_char_p
    if libc.dlopen(bytes(path), os.RTLD_NOW):
        return ""
    problem = str(libc.dlerror().decode(errors="replace"))
    # sgl-deep-gemm is loaded lazily by tvm-ffi, and holds pybind11 code that nothing calls.
    is_pythons = re.search(r"undefined symbol: _?Py", problem)
    if not is_pythons or file.is_extension(path.name.partition(".")[0]):
        return problem
    if not (handle := libc.dlopen(bytes(path), os.RTLD_LAZY)):
        return str(libc.dlerror().decode(errors="replace"))
    scopes = (ctypes.c_void_p(handle), None)
    others = (name for name in file.undefined() if not re.match(r"_?Py", name))
    unbound = [name for name in others if not any(libc.dlsym(s, name.encode()) for s in scopes)]
    return f"undefined symbol: {', '.join(unbound[:3])}" if unbound else ""


def _plain(problem: str, path: Path) -> str:
    return re.sub(r"\b_Z\w+", _demangle, problem.replace(f"{path}: ", ""))


def _demangle(match: re.Match[str]) -> str:
    with contextlib.suppress(OSError):
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
        demangle.restype = ctypes.c_char_p
        if plain := demangle(match[0].encode(), None, None, None):
            return str(plain.decode())
    return match[0]
