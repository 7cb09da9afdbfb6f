"""Run a real registry on loopback, with TLS and a password. Every test daemon can reach it."""

import base64
import contextlib
import json
import os
import re
import ssl
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import bcrypt
import requests
import trustme
import yaml

from tests.support.servers import free_port, registry_program, running, wait_until


@dataclass
class Registry:
    """A registry that can be stopped and started again, with the same port and content."""

    folder: Path
    port: int = field(default_factory=free_port)
    user: str = "publisher"
    password: str = "pa55:w0rd-of-the-registry"
    _running: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    _earlier: str = ""  # its log before the last start

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    @property
    def ca(self):
        return self.folder / "ca.crt"

    @property
    def auth(self):
        return base64.b64encode(f"{self.user}:{self.password}".encode()).decode()

    def login(self, env=None):
        """Return `env` with the CA trusted, and a copy of its Docker settings that is logged in."""
        env = dict(env or {})
        theirs = (os.environ | env).get("DOCKER_CONFIG")
        folder = Path(tempfile.mkdtemp(prefix="login", dir=self.folder))
        config = {}
        if theirs and (Path(theirs) / "config.json").exists():
            config = json.loads((Path(theirs) / "config.json").read_text())
        auths = config.get("auths", {}) | {self.address: {"auth": self.auth}}
        plugins = config.get("cliPluginsExtraDirs", [])
        (folder / "config.json").write_text(
            json.dumps({"auths": auths, "cliPluginsExtraDirs": plugins})
        )
        bundle = (os.environ | env).get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile
        trusted = Path(bundle or requests.utils.DEFAULT_CA_BUNDLE_PATH).read_bytes()
        (folder / "bundle.pem").write_bytes(trusted + b"\n" + self.ca.read_bytes())
        return env | {
            "DOCKER_CONFIG": str(folder),
            "REGISTRY_AUTH_FILE": str(folder / "config.json"),
            "SSL_CERT_FILE": str(folder / "bundle.pem"),
        }

    def start(self):
        self._earlier = self._log()
        # It reads any REGISTRY_* variable as a setting.
        env = {k: v for k, v in os.environ.items() if not k.startswith("REGISTRY_")}
        command = [registry_program(), "serve", self.folder / "config.yml"]
        log = self.folder / "registry.log"
        child = self._running.enter_context(running(command, log, env=env))

        def listens():
            assert child.poll() is None, log.read_text()
            return "listening on" in log.read_text()

        wait_until(listens, "the registry")

    def stop(self):
        self._running.close()

    def requests(self):
        """Return (method, path, status) of each request. One is logged when its response ends."""
        found = re.findall(r'(?m)^\S+ - .* "([A-Z]+) (\S+) HTTP/[\d.]+" (\d+) ', self._log())
        return [(method, path, int(status)) for method, path, status in found]

    def _log(self):
        log = self.folder / "registry.log"
        return self._earlier + (log.read_text() if log.exists() else "")


@contextlib.contextmanager
def secure_registry(folder, *, tls=True, auth=None):
    """Start a registry in a folder, and yield its `Registry`.

    `auth` replaces the password check: {} for none, or the settings of another kind.
    """
    registry = Registry(folder)
    folder.mkdir(parents=True, exist_ok=True)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(registry.ca)
    certificate = authority.issue_cert("127.0.0.1", "localhost")
    pem = str(folder / "server.pem")
    certificate.private_key_and_cert_chain_pem.write_to_path(pem)
    hashed = bcrypt.hashpw(registry.password.encode(), bcrypt.gensalt(4)).decode()
    (folder / "htpasswd").write_text(f"{registry.user}:{hashed}\n")
    by_password = {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}}
    storage = {"filesystem": {"rootdirectory": str(folder)}, "delete": {"enabled": True}}
    http = {"addr": registry.address, "secret": "the same after a restart"}
    if tls:
        http["tls"] = {"certificate": pem, "key": pem}
    config = {"version": 0.1, "storage": storage, "http": http}
    if auth != {}:
        config["auth"] = auth or by_password
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    try:
        registry.start()
        yield registry
    finally:
        registry.stop()
