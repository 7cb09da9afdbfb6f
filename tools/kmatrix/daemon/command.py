"""The docker command that can drive BuildKit, and the variables that it runs with."""

import os
import re
import shutil
from functools import cache

from kmatrix.daemon import dial
from kmatrix.errors import MachineError
from kmatrix.host import process


def build_env() -> dict[str, str]:
    """Return the variables that make `docker build` use the daemon's BuildKit for a plain image."""
    return {
        "DOCKER_BUILDKIT": "1",
        "BUILDX_NO_DEFAULT_ATTESTATIONS": "1",  # attestations would make an index
        "BUILDX_GIT_INFO": "0",
        # Only the daemon's own builder sees local images, and the user may have selected another.
        "BUILDX_BUILDER": dial.context_name(),
    }


def docker_command() -> str:
    return _find_client(os.environ.get("PATH", os.defpath))


@cache
def _find_client(path: str) -> str:
    """The first `docker` that can drive BuildKit: by itself before 23, or through buildx."""
    found = [
        each for folder in path.split(os.pathsep) if (each := shutil.which("docker", path=folder))
    ]
    for client in found:
        banner = process.run([client, "--version"], timeout=30).text
        version = re.match(r"Docker version (\d+)\.", banner)
        if version and (
            20 <= int(version[1]) < 23 or process.run([client, "buildx", "version"], timeout=30).ok
        ):
            return client
    problem = f"{found[0]} has no buildx plugin" if found else "there is no docker command"
    raise MachineError(problem, hint="install Docker's CLI with docker-buildx")
