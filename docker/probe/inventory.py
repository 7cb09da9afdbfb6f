"""Describe this Python: its packages, its platform, its torch and its GPU toolkit."""

import importlib.metadata
import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
from typing import Any

from probe.child import Context
from probe.library import locations


def inventory(context: Context) -> dict[str, Any]:
    """Return the description. docker/steps/gather.py calls this too, with no context."""
    return {
        "markers": _environment_markers(),
        "glibc": platform.libc_ver()[1],
        "packages": _packages(),
        "torch": torch_build(),
        "toolkit": _toolkit_versions(),
    }


def torch_build() -> dict[str, Any] | None:
    """Return torch's version and the toolkit that it was built for, without importing it."""
    for folder in locations("torch"):
        if (folder / "version.py").is_file():
            facts = runpy.run_path(str(folder / "version.py"))
            return {
                "version": facts["__version__"],
                "rocm": facts.get("hip"),
                "cuda": facts.get("cuda"),
            }
    return None


def _packages() -> dict[str, Any]:
    """Return each distribution by its normalized name. Of two with one name, the first counts."""
    packages: dict[str, Any] = {}
    for each in importlib.metadata.distributions():
        name = re.sub(r"[-_.]+", "-", each.metadata["Name"] or "").lower()
        if name:
            packages.setdefault(name, {"version": each.version, "requires": each.requires or []})
    return packages


def _environment_markers() -> dict[str, str]:
    """Return the values that the markers of a requirement (PEP 508) are compared with."""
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


def _toolkit_versions() -> dict[str, str]:
    """Return the version of each toolkit that is installed, under `cuda` or `rocm`."""
    cuda_home = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    path = f"{os.environ.get('PATH', '')}:{cuda_home}/bin:/opt/rocm/bin"
    versions = {}
    for toolkit, tool in (("cuda", "nvcc"), ("rocm", "hipconfig")):
        if program := shutil.which(tool, path=path):
            done = subprocess.run([program, "--version"], capture_output=True, check=False)
            if match := re.search(rb"\d+\.\d+\.\d+", done.stdout):
                versions[toolkit] = match[0].decode()
    return versions
