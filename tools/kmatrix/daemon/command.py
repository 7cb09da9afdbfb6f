"""Find a docker command that can drive BuildKit, and set the variables that it runs with."""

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
    """Return the path of the first `docker` on PATH that can drive BuildKit."""
    return _find_client(os.environ.get("PATH", os.defpath))


@cache
def _find_client(path: str) -> str:
    candidates = [shutil.which("docker", path=folder) for folder in path.split(os.pathsep)]
    clients = [client for client in candidates if client]
    for client in clients:
        if _drives_buildkit(client):
            return client
    problem = f"{clients[0]} has no buildx plugin" if clients else "there is no docker command"
    raise MachineError(problem, hint="install Docker's CLI with docker-buildx")


def _drives_buildkit(client: str) -> bool:
    """Return whether a client has BuildKit: built in before Docker 23, and later through buildx."""
    banner = process.run([client, "--version"], timeout=30).text
    version = re.match(r"Docker version (\d+)\.", banner)
    if not version:
        return False
    return 20 <= int(version[1]) < 23 or process.run([client, "buildx", "version"], timeout=30).ok
