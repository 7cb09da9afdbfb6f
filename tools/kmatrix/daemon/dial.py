"""Create an SDK client for the daemon that the docker command uses, also one behind ssh."""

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
    """Return the name of the Docker context that the docker command uses."""
    if os.environ.get("DOCKER_HOST"):
        return "default"
    current = ContextAPI.get_current_context()
    return os.environ.get("DOCKER_CONTEXT") or (current.name if current else "default")


def _is_over_ssh() -> bool:
    url = kwargs_from_env().get("base_url") or ContextAPI.kwargs_from_context().get("base_url")
    return str(url).startswith("ssh://")


def client(version: str) -> docker.APIClient:
    """Return a client that speaks this API version. No request is sent yet."""
    if not _is_over_ssh():
        return docker.from_env(version=version, timeout=30, max_pool_size=_CONNECTIONS).api
    # The SDK's own ssh needs paramiko, and would not log in as the command that builds does.
    api = docker.APIClient(version=version, timeout=30)
    api.base_url = "http+docker://dialed"
    api.mount(api.base_url, _DialStdioAdapter())
    return api


class _DialStdioConnection(urllib3.connection.HTTPConnection):
    """An HTTP connection that `docker system dial-stdio` relays to the daemon."""

    def _new_conn(self) -> socket.socket:
        """Start the relay. It ends when our socket closes, also if we are killed."""
        ours, theirs = socket.socketpair()
        with theirs:
            child = subprocess.Popen(
                ["docker", "system", "dial-stdio"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
            )
        # Waiting for the child keeps it from becoming a zombie.
        threading.Thread(target=child.wait, daemon=True).start()
        return ours


class _DialStdioAdapter(HTTPAdapter):
    """An adapter that sends every request through `docker system dial-stdio`."""

    def __init__(self) -> None:
        super().__init__()
        self._pool = urllib3.HTTPConnectionPool("localhost", maxsize=_CONNECTIONS)
        self._pool.ConnectionCls = _DialStdioConnection

    def get_connection_with_tls_context(self, *_: Any, **__: Any) -> Any:
        return self._pool

    def request_url(self, request: Any, proxies: Any) -> str:
        return str(request.path_url)
