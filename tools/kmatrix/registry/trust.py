"""Decide which certificates are trusted, and which registries Docker treats as insecure."""

import contextlib
import ipaddress
import os
import socket
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests

from kmatrix.daemon import Daemon
from kmatrix.errors import MachineError
from kmatrix.registry.credentials import config_folder

_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def _folders(host: str) -> list[Path]:
    """Return a host's certs.d folders: the daemon's, a rootless daemon's and Docker Desktop's."""
    rootless = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "docker"
    return [root / "certs.d" / host for root in (Path("/etc/docker"), rootless, config_folder())]


def context(registry: str, *, is_own: bool, verify: bool) -> ssl.SSLContext:
    """Return the SSL context for a registry (`is_own`), or for a host that it redirects to.

    Both trust the registry's CA. Only the registry itself gets the client certificate.
    """
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_default_certs()
    named = [Path(os.environ[name]) for name in _BUNDLES if os.environ.get(name)]
    folders = _folders(registry)
    files = list(named) or [Path(requests.utils.DEFAULT_CA_BUNDLE_PATH)]
    # In certs.d, *.crt is a CA, and *.cert is a client certificate with a *.key beside it.
    files += [file for folder in folders for file in sorted(folder.glob("*.crt"))]
    if is_own:
        files += [file for folder in folders for file in sorted(folder.glob("*.cert"))]
    for file in dict.fromkeys(files):
        try:
            if file.suffix == ".cert" and file not in named:
                tls.load_cert_chain(file, file.with_suffix(".key"), password="")
            elif file.is_dir():
                tls.load_verify_locations(capath=file)
            else:
                tls.load_verify_locations(file)
        except PermissionError:
            continue  # the daemon's own files may be for root alone
        except OSError as error:
            message = f"cannot load the certificate {file}: {error.strerror}"
            raise MachineError(message) from error
    if not verify:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls


def is_loopback(host: str) -> bool:
    """Return whether HOST or HOST:PORT is `localhost` or a loopback address."""
    name = urlsplit(f"//{host}").hostname or ""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(name).is_loopback
    return name == "localhost"


def daemon_settings() -> dict[str, Any]:
    """Return the daemon's registry settings, which are empty if there is no daemon.

    This is called only after HTTPS has failed, so a working registry needs no daemon.
    """
    with contextlib.suppress(MachineError):
        return dict(Daemon.connect().info.get("RegistryConfig") or {})
    return {}


def is_listed_insecure(host: str) -> bool:
    """Return whether the daemon's `insecure-registries` lists a host, by name or by network."""
    settings = daemon_settings()
    entry = (settings.get("IndexConfigs") or {}).get(host)
    if entry:
        return not entry["Secure"]
    listed = map(ipaddress.ip_network, settings.get("InsecureRegistryCIDRs") or ())
    # Docker always lists the loopback networks, so they say nothing of what the user wants.
    networks = [network for network in listed if not network.is_loopback]
    if not networks:
        return False
    try:
        resolved = socket.getaddrinfo(urlsplit(f"//{host}").hostname, None)
    except OSError:
        return False
    addresses = [ipaddress.ip_address(sockaddr[0]) for *_, sockaddr in resolved]
    return any(address in network for address in addresses for network in networks)
