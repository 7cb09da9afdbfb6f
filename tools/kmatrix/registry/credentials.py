"""What `docker login` stored: in Docker's config.json, or with a credential helper."""

import base64
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kmatrix.errors import DeniedError, MachineError
from kmatrix.host import process
from kmatrix.registry.manifest import json_object
from kmatrix.registry.reference import HUB

_HUB_KEY = "https://index.docker.io/v1/"


@dataclass(frozen=True)
class Credentials:
    origin: str  # where it was found, for messages
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    identity_token: str = field(default="", repr=False)  # traded for a bearer token
    registry_token: str = field(default="", repr=False)  # is one

    @property
    def basic(self) -> str:
        pair = f"{self.user}:{self.password}".encode(errors="surrogateescape")
        return base64.b64encode(pair).decode() if self.user or self.password else ""

    @property
    def secrets(self) -> set[str]:
        return {self.password, self.basic, self.identity_token, self.registry_token} - {""}


def config_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def find(host: str) -> Credentials | None:
    """In Docker's order. DeniedError if the place that should have the login cannot be read."""
    try:
        given = os.fsencode(os.environ.get("DOCKER_AUTH_CONFIG") or "{}")
        if login := _stored(json_object(given, "DOCKER_AUTH_CONFIG"), host, "DOCKER_AUTH_CONFIG"):
            return login
        path = config_folder() / "config.json"
        config = json_object(path.read_bytes().strip() or b"{}", str(path))
        helper = _entry(config.get("credHelpers"), host, config.get("credsStore"))
        return _ask(str(helper), host) if helper else _stored(config, host, str(path))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise DeniedError(f"cannot read {error.filename}: {error.strerror}") from None
    except MachineError as error:
        raise DeniedError(error.message) from None


def _entry(table: Any, host: str, default: Any = None) -> Any:
    """Older clients wrote a URL as the key."""
    table = table if isinstance(table, dict) else {}
    names = {HUB, "index.docker.io", "registry-1.docker.io"} if host == HUB else {host.lower()}
    keys = [key for key in table if re.sub(r"^https?://|/.*", "", key).lower() in names]
    keys.sort(key=lambda key: key != _key(host))
    return table[keys[0]] if keys else default


def _key(host: str) -> str:
    return _HUB_KEY if host == HUB else host


def _stored(config: dict[str, Any], host: str, origin: str) -> Credentials | None:
    entry = _entry(config.get("auths"), host)
    if not isinstance(entry, dict):
        return None
    auth, user, password, *tokens = (
        str(entry.get(key) or "")
        for key in ("auth", "username", "password", "identitytoken", "registrytoken")
    )
    if auth:
        try:
            user, password = base64.b64decode(auth).decode(errors="surrogateescape").split(":", 1)
        except ValueError:
            raise DeniedError(
                f"{origin}: the `auth` of {host} is not USER:PASSWORD in base64"
            ) from None
    login = Credentials(origin, user, password, *tokens)
    return login if login.secrets else None


def _ask(helper: str, host: str) -> Credentials | None:
    """Its output is never shown, since it may hold the secret."""
    program = f"docker-credential-{helper}"
    done = process.run([program, "get"], stdin=_key(host).encode(), timeout=120)
    if not done.ok and "credentials not found" in done.text + done.stderr:
        return None
    if not done.ok:
        raise DeniedError(f"`{program} get` failed with status {done.status}")
    answer = json_object(done.stdout, f"the answer of {program}")
    user, secret = str(answer.get("Username") or ""), str(answer.get("Secret") or "")
    if user == "<token>":
        return Credentials(program, identity_token=secret)
    return Credentials(program, user, secret) if secret else None
