"""Which certificates are trusted, and where Docker lets a registry do without them."""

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
    """A daemon's, a rootless daemon's and Docker Desktop's."""
    rootless = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "docker"
    return [each / "certs.d" / host for each in (Path("/etc/docker"), rootless, config_folder())]


def context(registry: str, *, is_own: bool, verify: bool) -> ssl.SSLContext:
    """For the registry's host, which alone gets the client certificate, or one that it names."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_default_certs()
    named = [Path(os.environ[name]) for name in _BUNDLES if os.environ.get(name)]
    folders = _folders(registry)
    files = [*(named or [Path(requests.utils.DEFAULT_CA_BUNDLE_PATH)])]
    files += [file for folder in folders for file in sorted(folder.glob("*.crt"))]
    files += [file for folder in folders if is_own for file in sorted(folder.glob("*.cert"))]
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
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls


def is_loopback(host: str) -> bool:
    name = urlsplit(f"//{host}").hostname or ""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(name).is_loopback
    return name == "localhost"


def daemon_settings() -> dict[str, Any]:
    """Asked only once HTTPS has failed, so a sound registry needs no daemon."""
    with contextlib.suppress(MachineError):
        return dict(Daemon.connect().info.get("RegistryConfig") or {})
    return {}


def is_listed_insecure(host: str) -> bool:
    """Whether the daemon's `insecure-registries` has it, by name or by network."""
    settings = daemon_settings()
    if entry := (settings.get("IndexConfigs") or {}).get(host):
        return not entry["Secure"]
    networks = map(ipaddress.ip_network, settings.get("InsecureRegistryCIDRs") or ())
    listed = [each for each in networks if not each.is_loopback]  # those are there by default
    with contextlib.suppress(OSError):
        found = socket.getaddrinfo(urlsplit(f"//{host}").hostname, None) if listed else []
        return any(ipaddress.ip_address(at[4][0]) in each for at in found for each in listed)
    return False
