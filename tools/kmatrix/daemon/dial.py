"""Which daemon the docker command means, and the way to one behind ssh."""

import os
import socket
import subprocess
import threading
from typing import Any

import docker
import urllib3
from docker.context import ContextAPI
from docker.utils import kwargs_from_env
from requests.adapters import HTTPAdapter

_CONNECTIONS = 64


def context_name() -> str:
    if os.environ.get("DOCKER_HOST"):
        return "default"
    current = ContextAPI.get_current_context()
    return os.environ.get("DOCKER_CONTEXT") or (current.name if current else "default")


def _is_over_ssh() -> bool:
    place = kwargs_from_env().get("base_url") or ContextAPI.kwargs_from_context().get("base_url")
    return str(place).startswith("ssh://")


def client(version: str) -> docker.APIClient:
    """Nothing is sent yet."""
    if not _is_over_ssh():
        return docker.from_env(version=version, timeout=30, max_pool_size=_CONNECTIONS).api
    # The SDK's own ssh needs paramiko, and would not log in as the command that builds does.
    api = docker.APIClient(version=version, timeout=30)
    api.base_url = "http+docker://dialed"
    api.mount(api.base_url, _Adapter())
    return api


class _Connection(urllib3.connection.HTTPConnection):
    def _new_conn(self) -> socket.socket:
        """The command ends when our end closes, also if we are killed."""
        ours, theirs = socket.socketpair()
        with theirs:
            child = subprocess.Popen(
                ["docker", "system", "dial-stdio"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
            )
        threading.Thread(target=child.wait, daemon=True).start()
        return ours


class _Adapter(HTTPAdapter):
    def __init__(self) -> None:
        super().__init__()
        self._pool = urllib3.HTTPConnectionPool("localhost", maxsize=_CONNECTIONS)
        self._pool.ConnectionCls = _Connection

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> Any:
        return self._pool

    def request_url(self, request: Any, proxies: Any) -> str:
        return str(request.path_url)
