"""What this Python has installed, and which copy of the library it would load."""

import base64
import hashlib
import importlib.metadata
import itertools
import json
import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from probe import vendored
from probe.caches import warm_layer
from probe.child import Context
from probe.library import locations

FACTS = Path("/usr/share/kmatrix")


def inventory(context: Context) -> dict[str, Any]:
    packages: dict[str, Any] = {}
    for each in importlib.metadata.distributions():
        if name := re.sub(r"[-_.]+", "-", each.metadata["Name"] or "").lower():
            packages.setdefault(name, {"version": each.version, "requires": each.requires or []})
    return {
        "markers": _markers(),
        "glibc": platform.libc_ver()[1],
        "packages": packages,
        "torch": torch_build(),
        "toolkit": _toolkit(),
    }


def survey(context: Context) -> dict[str, Any]:
    """Where each recipe's module is, the copies that engines vendor, and what the build was for."""
    found = {}
    for module, inside in context.job["modules"].items():
        found[module] = {
            "installed": next((str(path.resolve()) for path in locations(module)), None),
            "vendored": vendored.copies(inside),
        }
    build = _built() or {}
    lists = (os.environ.get(name, "") for name in ("GPU_ARCHS", "PYTORCH_ROCM_ARCH"))
    return {
        "libraries": found,
        "archs": build.get("archs") or re.findall(r"gfx[0-9a-f]+", " ".join(lists)),
        "toolchain": build.get("toolchain", False),
    }


def _built() -> dict[str, Any] | None:
    if not (FACTS / "build.json").exists():
        return None
    build = dict(json.loads((FACTS / "build.json").read_text()))
    return build | {"fingerprint": warm_layer(FACTS).get("fingerprint", build["fingerprint"])}


def _as_found(loads: list[Path], versions: dict[str, str]) -> dict[str, Any]:
    """A build that is not ours, from its own metadata. With no files, no wheel installed it."""
    build: dict[str, Any] = {"fingerprint": None, "base": versions, "requires": [], "files": {}}
    for place in loads[:1]:
        for each in importlib.metadata.distributions(path=[str(place.parent)]):
            own = [file for file in each.files or () if file.parts[0] == place.name and file.hash]
            if own:
                files = {str(f): f"{f.hash.mode}={f.hash.value}" for f in own if f.hash}
                named = {"distribution": each.metadata["Name"], "version": each.version}
                return build | named | {"requires": each.requires or [], "files": files}
    return build | {"distribution": "", "version": ""}


def identity(context: Context) -> dict[str, Any]:
    module, facts = context.job["module"], inventory(context)
    loads = locations(module)
    versions = {name: each["version"] for name, each in facts["packages"].items()}
    build = (context.job["ours"] and _built()) or _as_found(loads, versions)
    if build["fingerprint"]:
        installed = importlib.metadata.distributions(name=build["distribution"])
        home = next((Path(str(each.locate_file(""))) for each in installed), None)
    else:
        home = next((path.resolve().parent for path in loads), None)
    scratch = tuple(f"{Path(folder)}/" for folder in context.job["scratch"])
    wanted = {name: sha for name, sha in build.pop("files").items() if not name.startswith(scratch)}
    changed = [name for name, digest in wanted.items() if not home or _hash(home / name) != digest]
    brought = [name for name, version in versions.items() if build["base"].get(name) != version]
    modules = {name: _modules_of(name) for name in brought}
    named = [*context.job["owns"], *context.job["engines"], *itertools.chain(*modules.values())]
    return {
        **facts,
        "modules": modules,
        "places": {
            n: [str(path.resolve()) for path in found] for n in named if (found := locations(n))
        },
        "build": build,
        "home": str(home.resolve()) if home else None,
        "provides": any(re.match(rf"{module}[/.]", name) for name in wanted),
        "loads": [str(path.resolve()) for path in loads],
        "copies": _copies(module, context.job["workdir"]),
        "changed": changed,
    }


def _modules_of(distribution: str) -> list[str]:
    files = importlib.metadata.distribution(distribution).files or ()
    return sorted({file.parts[0] for file in files if file.parts[1:] == ("__init__.py",)})


def _hash(path: Path) -> str:
    try:
        digest = hashlib.sha256(path.read_bytes()).digest()
    except OSError:
        return ""
    return "sha256=" + base64.urlsafe_b64encode(digest).decode().rstrip("=")


def _copies(module: str, workdir: str) -> list[str]:
    """`python -c` and `python -m` look in the image's working folder first."""
    found = set()
    for entry in map(Path, [workdir or "/", *sys.path[1:]]):
        if os.path.exists(entry / module / "__init__.py"):  # noqa: PTH110 (False where denied)
            found.add(str((entry / module).resolve()))
        elif os.path.exists(entry / f"{module}.py"):  # noqa: PTH110
            found.add(str((entry / f"{module}.py").resolve()))
    return sorted(found)


def _markers() -> dict[str, str]:
    version = platform.python_version()
    return {
        "implementation_name": sys.implementation.name,
        "implementation_version": version,
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_system": platform.system(),
        "python_full_version": version,
        "python_version": ".".join(platform.python_version_tuple()[:2]),
        "sys_platform": sys.platform,
    }


def torch_build() -> dict[str, Any] | None:
    for folder in locations("torch"):
        if (folder / "version.py").is_file():
            facts = runpy.run_path(str(folder / "version.py"))
            return {
                "version": facts["__version__"],
                "rocm": facts.get("hip"),
                "cuda": facts.get("cuda"),
            }
    return None


def _toolkit() -> dict[str, str]:
    cuda = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    path = f"{os.environ.get('PATH', '')}:{cuda}/bin:/opt/rocm/bin"
    versions = {}
    for name, tool in (("cuda", "nvcc"), ("rocm", "hipconfig")):
        if program := shutil.which(tool, path=path):
            done = subprocess.run([program, "--version"], capture_output=True, check=False)
            if match := re.search(rb"\d+\.\d+\.\d+", done.stdout):
                versions[name] = match[0].decode()
    return versions
