"""Find the credentials that `docker login` stored, in config.json or with a credential helper.

The Docker SDK's `docker.auth` cannot take this module's place. It ignores `username`, `password`
and `registrytoken` entries, takes a damaged config.json for an empty one, runs a helper with no
time limit, and quotes the helper's output, which may be the secret, in its errors.
"""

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
    """A password or a token for one registry. Its repr shows no secret."""

    origin: str  # where it was found, for messages
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    identity_token: str = field(default="", repr=False)  # exchanged for a bearer token
    registry_token: str = field(default="", repr=False)  # used as the bearer token

    @property
    def basic(self) -> str:
        """USER:PASSWORD in base64, or an empty string if there is neither."""
        pair = f"{self.user}:{self.password}".encode(errors="surrogateescape")
        return base64.b64encode(pair).decode() if self.user or self.password else ""

    @property
    def secrets(self) -> set[str]:
        """The strings that must never appear in a message."""
        return {self.password, self.basic, self.identity_token, self.registry_token} - {""}


def config_folder() -> Path:
    """Return the folder of the docker command's settings."""
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def find(host: str) -> Credentials | None:
    """Return the credentials for a registry, or None if there are none.

    The order is Docker's: DOCKER_AUTH_CONFIG, the host's own helper, the default helper, and
    config.json. Raise DeniedError if the place that should have them cannot be read.
    """
    try:
        variable = os.fsencode(os.environ.get("DOCKER_AUTH_CONFIG") or "{}")
        config = json_object(variable, "DOCKER_AUTH_CONFIG")
        from_environment = _from_config(config, host, "DOCKER_AUTH_CONFIG")
        if from_environment:
            return from_environment
        path = config_folder() / "config.json"
        config = json_object(path.read_bytes().strip() or b"{}", str(path))
        helper = _entry(config.get("credHelpers"), host, config.get("credsStore"))
        return _from_helper(str(helper), host) if helper else _from_config(config, host, str(path))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise DeniedError(f"cannot read {error.filename}: {error.strerror}") from None
    except MachineError as error:
        raise DeniedError(error.message) from None


def _entry(table: Any, host: str, default: Any = None) -> Any:
    """Return a host's entry in a table of config.json."""
    if not isinstance(table, dict):
        return default
    if _key(host) in table:
        return table[_key(host)]
    names = {HUB, "index.docker.io", "registry-1.docker.io"} if host == HUB else {host.lower()}
    for key, entry in table.items():
        # Older clients wrote a URL as the key.
        if re.sub(r"^https?://|/.*", "", key).lower() in names:
            return entry
    return default


def _key(host: str) -> str:
    """Return the name under which `docker login` stores a host's credentials."""
    return _HUB_KEY if host == HUB else host


def _from_config(config: dict[str, Any], host: str, origin: str) -> Credentials | None:
    """Return the credentials that a config's `auths` table has for a host."""
    entry = _entry(config.get("auths"), host)
    if not isinstance(entry, dict):
        return None

    def text(key: str) -> str:
        return str(entry.get(key) or "")

    user, password = text("username"), text("password")
    if text("auth"):
        try:
            pair = base64.b64decode(text("auth")).decode(errors="surrogateescape")
            user, password = pair.split(":", 1)
        except ValueError:
            message = f"{origin}: the `auth` of {host} is not USER:PASSWORD in base64"
            raise DeniedError(message) from None
    found = Credentials(
        origin=origin,
        user=user,
        password=password,
        identity_token=text("identitytoken"),
        registry_token=text("registrytoken"),
    )
    return found if found.secrets else None


def _from_helper(helper: str, host: str) -> Credentials | None:
    """Run a credential helper. Its output is never shown, since it may hold the secret."""
    program = f"docker-credential-{helper}"
    done = process.run([program, "get"], stdin=_key(host).encode(), timeout=120)
    if not done.ok and "credentials not found" in done.text + done.stderr:
        return None
    if not done.ok:
        raise DeniedError(f"`{program} get` failed with status {done.status}")
    reply = json_object(done.stdout, f"the answer of {program}")
    user, secret = str(reply.get("Username") or ""), str(reply.get("Secret") or "")
    if user == "<token>":  # how a helper marks an identity token
        return Credentials(program, identity_token=secret)
    return Credentials(program, user, secret) if secret else None
