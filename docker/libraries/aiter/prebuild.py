"""Run AITER's setup.py for a prebuild, with this program's arguments.

Modules that KMATRIX_PREBUILD_MODULES lists are compiled first, since setup.py builds all or none.
The wheel then requires the pybind11 that compiled it. Upstream allows any later one, and a module
that the JIT compiles with another refuses the prebuilt modules' types (ROCm/aiter#4770).
"""

import difflib
import importlib
import importlib.metadata
import importlib.util
import inspect
import json
import os
import runpy
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def require_rocm_torch(what: str) -> None:
    if not importlib.import_module("torch").version.hip:
        sys.exit(f"error: {what} needs a ROCm build of torch, and this base has none")


def compile_modules(names: list[str]) -> None:
    """Compile each module into aiter/jit, as its first use would."""
    known = json.loads(Path("aiter/jit/optCompilerConfig.json").read_text())
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known) or sorted(known)
            sys.exit(f"error: prebuild: this AITER has no {name}; it has {', '.join(close)}")
    # As setup.py does. `import aiter` would compile modules of its own.
    sys.path.insert(0, str(Path("aiter").resolve()))
    core = importlib.import_module("jit.core")
    builds = [{**core.get_args_of_build(name), "md_name": name} for name in names]
    for build in builds:
        if not build.get("torch_exclude"):
            require_rocm_torch(f"the prebuild of {build['md_name']}")
    parameters = inspect.signature(core.build_module).parameters  # commits add and drop them
    for build in builds:
        core.build_module(**{name: build[name] for name in parameters if name in build})


@contextmanager
def reusing_modules() -> Iterator[None]:
    """Put module_cache.py in the place of ninja, and afterwards print what it did."""
    ninja = shutil.which("ninja")
    if not ninja or not os.environ.get("KMATRIX_INPUTS"):  # under bake, the base is not known
        yield
        return
    folder = Path(tempfile.gettempdir(), "kmatrix-prebuild")  # PATH is in each key
    folder.mkdir(exist_ok=True)
    program = Path(__file__).resolve().with_name("module_cache.py")
    command = shlex.join([sys.executable, "-I", "-S", str(program), str(Path.cwd()), ninja])
    (folder / "ninja").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / "ninja").chmod(0o755)
    report = folder / "report"
    report.write_text("")
    os.environ.update(PATH=f"{folder}:{os.environ['PATH']}", KMATRIX_MODULE_REPORT=str(report))
    try:
        yield
    finally:
        print(report.read_text(), end="")


def pin_pybind11() -> None:
    if not importlib.util.find_spec("pybind11"):
        return  # early commits compile with the headers inside torch
    setuptools: Any = importlib.import_module("setuptools")
    setup = setuptools.setup
    pinned = f"pybind11=={importlib.metadata.version('pybind11')}"

    def pinning_setup(**options: Any) -> Any:
        options["install_requires"] = [*options.get("install_requires", ()), pinned]
        return setup(**options)

    setuptools.setup = pinning_setup


def main() -> None:
    listed = os.environ.get("KMATRIX_PREBUILD_MODULES", "").split()
    if listed:
        compile_modules(listed)
        os.environ["PREBUILD_KERNELS"] = "0"  # any other level first deletes what is compiled
    else:
        require_rocm_torch("prebuild")
        os.environ.setdefault("PREBUILD_KERNELS", "1")
    pin_pybind11()
    sys.path.insert(0, str(Path.cwd()))  # where `python3 setup.py` would look first
    runpy.run_path("setup.py", run_name="__main__")


if __name__ == "__main__":
    with reusing_modules():
        main()
