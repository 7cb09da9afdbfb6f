"""The `linkage` check: every shared object loads, and its GPU code covers the base's archs."""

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
from probe.job import Case, parts_of
from probe.runner import Runner

# Each platform's toolkit and runtime. A runtime's file name ends in the toolkit's major version.
_RUNTIMES = {"cuda": ("CUDA", "libcudart"), "rocm": ("HIP", "libamdhip64")}


def check(runner: Runner) -> list[Case]:
    """Return a case for each shared object, and a failed one for each arch that it lacks."""
    listing = runner.run("shared objects", f"{__name__}:list_shared_objects", prepare=False)
    paths = listing.get("value")
    if paths == []:
        runner.notes.add("the library has no shared object")
    if not paths:
        return [listing]
    limit = runner.job["timeout"] * (len(paths) + 1)
    loading = runner.run_or_reuse("shared objects", f"{__name__}:load_all", paths, timeout=limit)
    if loading["status"] != "passed":
        return [loading]
    cases = []
    for path, result in loading["value"].items():
        name = re.sub(r".*/(site|dist)-packages/", "", path)
        cases.append({"name": name, **result})
        cases += _missing_archs(name, result.get("value") or [], runner.job["archs"])
    return parts_of(loading, cases)


def _missing_archs(name: str, targets: list[str], archs: list[str]) -> Iterator[Case]:
    """Yield a failed case for each arch that an object with GPU code cannot run on."""
    for arch in archs:
        if targets and not any(elf.runs_on(target, arch) for target in targets):
            reason = f"its GPU code is for {', '.join(targets)} only"
            yield {"name": name, "status": "failed", "reason": reason, "arch": arch}


# The functions below run in a case's own process.


def list_shared_objects(context: Context) -> list[str]:
    """Return the paths of the library's shared objects."""
    return [str(path) for path in library.shared_objects(context.job["owns"])]


def load_all(context: Context, paths: list[str]) -> dict[str, Case]:
    """Load each object in a fork of its own. A result's value is the object's GPU targets."""
    _preload(context)
    siblings = {Path(path).name: Path(path) for path in paths}
    torch = torch_build() or {}
    return fork_each(
        context, lambda path: _load(Path(path), siblings, torch), paths, context.job["timeout"]
    )


def check_symbols(context: Context, path: Path) -> None:
    """Raise if a module that a JIT has built has an undefined symbol, which a linker allows."""
    file = elf.Elf.open(path)
    if file.machine not in elf.MACHINES:
        return  # a GPU code object
    _preload(context)
    problem = _load_error(path, file)
    if "undefined symbol" in problem:
        raise AssertionError(f"it compiles, and does not load: {_readable(problem, path)}")


def _preload(context: Context) -> None:
    """Import the recipe's `preload`, which brings libraries that no search path holds."""
    for module in context.job["preload"]:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(module)


def _load(path: Path, siblings: dict[str, Path], torch: dict[str, Any]) -> list[str]:
    """Load one object with every symbol bound, and return the GPU targets that it holds."""
    file = elf.Elf.open(path)
    if file.machine not in elf.MACHINES and file.device_code():
        return sorted(file.device_code())  # a GPU code object, which only a driver loads
    cpu = elf.MACHINES.get(file.machine, "another CPU")
    if cpu != platform.machine():
        raise AssertionError(f"built for {cpu}, but this image is {platform.machine()}")
    if _is_spare_extension(path):
        return []
    for name in file.needed():
        if name in siblings:  # the library loads these itself, in order
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(siblings[name]))
    problems = [_load_error(path, file), _runtime_mismatch(file, torch)]
    if any(problems):
        raise AssertionError(_readable("; ".join(filter(None, problems)), path))
    return sorted(file.device_code())


def _is_spare_extension(path: Path) -> bool:
    """Return whether this is a copy for another Python, in a wheel that serves several.

    Raises if it is for another Python and there is no copy for this one.
    """
    our_suffix = importlib.machinery.EXTENSION_SUFFIXES[0]
    suffix = re.search(r"\.cpython-.*", path.name)
    if not suffix or suffix[0] == our_suffix:
        return False
    if not path.with_name(path.name.removesuffix(suffix[0]) + our_suffix).exists():
        raise AssertionError(f"built for another Python ({suffix[0]}); this one loads {our_suffix}")
    return True


def _runtime_mismatch(file: elf.Elf, torch: dict[str, Any]) -> str:
    """Say so if the object links another major version of the GPU runtime than torch does.

    Where both are installed it loads, and then hands torch's streams to a second runtime.
    """
    for key, (toolkit, runtime) in _RUNTIMES.items():
        version = torch.get(key)
        if not version:
            continue
        for name in file.needed():
            match = re.fullmatch(rf"{runtime}\.so\.(\d+)[.\d]*", name)
            if match and match[1] != version.partition(".")[0]:
                return f"it needs {name}, but torch is built for {toolkit} {version}"
    return ""


def _load_error(path: Path, file: elf.Elf) -> str:
    """Load the object, and return the dynamic linker's complaint, or "" if it has none."""
    libc = ctypes.CDLL(None)  # for its dlopen, since ctypes.CDLL never binds lazily
    libc.dlopen.restype = libc.dlsym.restype = ctypes.c_void_p
    libc.dlerror.restype = ctypes.c_char_p
    if libc.dlopen(bytes(path), os.RTLD_NOW):
        return ""
    problem = str(libc.dlerror().decode(errors="replace"))
    lacks_python_symbol = re.search(r"undefined symbol: _?Py", problem)
    if not lacks_python_symbol or file.is_extension(path.name.partition(".")[0]):
        return problem

    # An object that is no Python extension may lack Python's symbols, and only those:
    # sgl-deep-gemm is loaded lazily by tvm-ffi, and holds pybind11 code that nothing calls.
    handle = libc.dlopen(bytes(path), os.RTLD_LAZY)
    if not handle:
        return str(libc.dlerror().decode(errors="replace"))
    scopes = (ctypes.c_void_p(handle), None)  # the object with its libraries; the whole process
    wanted = [name for name in file.undefined() if not re.match(r"_?Py", name)]
    unbound = [name for name in wanted if not any(libc.dlsym(s, name.encode()) for s in scopes)]
    return f"undefined symbol: {', '.join(unbound[:3])}" if unbound else ""


def _readable(problem: str, path: Path) -> str:
    """Return the linker's complaint without the object's path, and with C++ names demangled."""
    complaint = problem.replace(f"{path}: ", "")
    return re.sub(r"\b_Z\w+", lambda match: elf.demangle(match[0]), complaint)
