"""Pack how this host reaches its package mirrors into one BuildKit secret.

docker/steps/online.sh unpacks the secret in memory, so no image keeps a proxy, a certificate or a
password.
"""

import io
import os
import shlex
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kmatrix.host import apt
from kmatrix.host.pip import pip_settings

_INSIDE = "/run/kmatrix"  # where the secret is unpacked
_PROXIES = ("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY")
# The host's files that a build may borrow, each with the variables that point tools to it.
_FILE_VARIABLES = {
    "ca.pem": (
        "PIP_CERT",
        "SSL_CERT_FILE",
        "REQUESTS_CA_BUNDLE",
        "CURL_CA_BUNDLE",
        "GIT_SSL_CAINFO",
    ),
    "client.pem": ("PIP_CLIENT_CERT",),
    "netrc": ("NETRC",),
}


@contextmanager
def in_memory(index: str | None) -> Iterator[Path]:
    """Yield a path at which Docker can read the secret. pip will also search `index`.

    The file exists only in this process's memory, so not even a killed run leaves it behind.
    """
    with os.fdopen(os.memfd_create("kmatrix-network"), "wb") as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(_archive(index))
        file.flush()
        # Through the link, since a process in a container may know itself by another number.
        yield Path("/proc/self").resolve() / "fd" / str(file.fileno())


def write(folder: Path, index: str | None) -> Path:
    """Write the secret into a folder for a later `buildx bake`, and return its path."""
    path = folder / "network.tar.gz"
    path.touch()
    path.chmod(0o600)
    path.write_bytes(_archive(index))
    return path


def _archive(index: str | None) -> bytes:
    """Return the secret, which is a tar.gz."""
    files = _host_files()
    variables = {name: os.environ[name] for name in _PROXIES if name in os.environ}
    variables |= _pip_variables(index)
    variables["APT_CONFIG"] = f"{_INSIDE}/apt.conf"
    if mirror := apt.debian_mirror():
        variables["KMATRIX_DEBIAN_MIRROR"] = mirror
    for name in files:
        variables |= dict.fromkeys(_FILE_VARIABLES[name], f"{_INSIDE}/{name}")

    apt_lines = list(apt.settings())
    if "ca.pem" in files:
        apt_lines.append(f'Acquire::https::CaInfo "{_INSIDE}/ca.pem";')
    files["apt.conf"] = "".join(f"{line}\n" for line in apt_lines).encode()
    exports = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    files["env.sh"] = "".join(exports).encode()

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return packed.getvalue()


def _host_files() -> dict[str, bytes]:
    """Return the content of those files in `_FILE_VARIABLES` that this host has."""
    settings = pip_settings()
    paths = {
        "ca.pem": settings.certificates,
        "client.pem": settings.values.get("client-cert"),
        "netrc": os.environ.get("NETRC", "~/.netrc"),
    }
    files = {}
    for name, path in paths.items():
        if path:
            with suppress(OSError):
                files[name] = Path(path).expanduser().read_bytes()
    return files


def _pip_variables(index: str | None) -> dict[str, str]:
    """Return the host's pip settings as variables.

    Its folders and constraints are left out, since they do not exist inside a build.
    """
    settings = pip_settings()

    def urls(name: str) -> list[str]:
        return [word for word in settings.words(name) if word.startswith(("http://", "https://"))]

    values = {
        "PIP_INDEX_URL": urls("index-url"),
        "PIP_EXTRA_INDEX_URL": urls("extra-index-url") + ([index] if index else []),
        "PIP_FIND_LINKS": urls("find-links"),
        "PIP_TRUSTED_HOST": settings.words("trusted-host"),
        "PIP_PROXY": settings.words("proxy"),
        "PIP_RETRIES": settings.words("retries"),
        "PIP_TIMEOUT": settings.words("timeout", "default-timeout")[:1],
        "PIP_NO_INDEX": ["1"] if settings.no_index and not index else [],
    }
    return {name: " ".join(words) for name, words in values.items() if words}
